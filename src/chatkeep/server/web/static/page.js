// Wires the page up. Handlers are delegated, so they also serve pieces that are loaded later.

import { fetchText, loadOnScroll, say } from "./loading.js";
import { groupByDay, showLocalTimes } from "./times.js";

const LONGEST_RAW_SHOWN = 200_000;
const list = document.getElementById("sessions");
const transcript = document.querySelector("[data-session]");

if (list) {
  loadOnScroll(list, () => {
    groupByDay(list);
    for (const link of list.querySelectorAll(".session")) {
      if (link.dataset.id === transcript?.dataset.session) link.ariaCurrent = "page";
    }
  });
  list.scrollTop = sessionStorage.listScroll ?? 0;
  list.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  addEventListener("pagehide", () => (sessionStorage.listScroll = list.scrollTop));
}

if (transcript) {
  loadOnScroll(transcript, showLocalTimes);
  const place = () => {
    const target = transcript.querySelector(".target");
    if (target) target.scrollIntoView({ block: "start" });
    else transcript.scrollTop = transcript.scrollHeight;
  };
  place();
  addEventListener("load", place); // Images have their heights by then.
  transcript.focus({ preventScroll: true });
}

async function copy(button) {
  const code = button.closest(".code").querySelector("code");
  if (!navigator.clipboard) {
    // Browsers offer no clipboard to plain http, except on localhost.
    getSelection().selectAllChildren(code);
    return say("Selected. Copy it with your keyboard.");
  }
  await navigator.clipboard.writeText(code.textContent);
  say("Copied");
}

// Indents without parsing, which would round large numbers.
function indent(json) {
  let depth = 0;
  const line = () => "\n" + "  ".repeat(Math.min(depth, 40));
  return json.replace(/"(?:[^"\\]|\\.)*"|\{\}|\[\]|[{}[\],:]/g, (token) => {
    if (token === "{" || token === "[") return depth++, token + line();
    if (token === "}" || token === "]") return depth--, line() + token;
    return token === "," ? token + line() : token === ":" ? ": " : token;
  });
}

async function toggleRaw(link) {
  const byline = link.closest(".byline");
  if (byline.nextElementSibling?.matches(".raw")) return byline.nextElementSibling.remove();
  const json = await fetchText(link.href);
  if (json.length > LONGEST_RAW_SHOWN) return location.assign(link.href);
  byline.after(Object.assign(document.createElement("pre"), { className: "raw", tabIndex: 0, textContent: indent(json) }));
}

function closeMenus(except) {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    if (menu === except) continue;
    if (menu.contains(document.activeElement)) menu.firstElementChild.focus();
    menu.open = false;
  }
}

document.addEventListener("click", (event) => {
  const { target } = event;
  const report = (error) => say(error.message);
  closeMenus(target.dataset.dialog ? null : target.closest(".menu"));
  if (target.dataset.dialog) document.getElementById(target.dataset.dialog).showModal();
  if (target.matches("[data-close]")) target.closest("dialog").close();
  if (target.matches("[data-copy]")) copy(target).catch(report);
  if (target.matches("[data-raw]")) {
    event.preventDefault();
    toggleRaw(target).catch(report);
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") closeMenus();
  const step = { j: 1, k: -1 }[event.key];
  if (!step || !list || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.closest("input, textarea, dialog")) return;
  const links = [...list.querySelectorAll(".session")];
  const from = links.includes(event.target) ? event.target : list.querySelector("[aria-current]");
  links[links.indexOf(from) + step]?.focus();
});
