// Reads a format and lists of messages, and prints what the AI SDK finds wrong with each list.
import { readFileSync } from "node:fs";
import { convertToModelMessages, modelMessageSchema, validateUIMessages } from "ai";

const { format, conversations } = JSON.parse(readFileSync(0, "utf8"));
const problems = [];
for (const [index, messages] of conversations.entries()) {
  try {
    const forModel = format === "ai_sdk_ui" ? await convertToModelMessages(await validateUIMessages({ messages })) : messages;
    for (const message of forModel) modelMessageSchema.parse(message);
  } catch (error) {
    problems.push(`${index}: ${String(error.cause ?? error).slice(0, 1000)}`);
  }
}
console.log(JSON.stringify(problems));
