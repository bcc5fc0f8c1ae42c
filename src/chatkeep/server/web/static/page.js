// Wires the page up. Handlers are delegated, so they also serve pieces that are loaded later.

import { compose } from "./composer.js";
import { importFiles } from "./importing.js";
import { follow } from "./live.js";
import { fetchText, loadOnScroll, say } from "./loading.js";
import { searchAsYouType } from "./search.js";
import { groupByDay, showLocalTimes } from "./times.js";

const LONGEST_RAW_SHOWN = 200_000;
const list = document.getElementById("sessions");
const [search, hits, composer, importer] = ["search", "hits", "composer", "import"].map((id) => document.getElementById(id));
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
  searchAsYouType(search, hits, list);
}

if (composer) compose(composer, transcript);
if (importer) importFiles(importer);

if (transcript) {
  let catchUp;
  const refresh = loadOnScroll(transcript, () => {
    showLocalTimes(transcript);
    catchUp?.();
  });
  if (transcript.dataset.events) catchUp = follow(transcript, refresh);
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
  if (!list || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.closest("input, textarea, dialog")) return;
  if (event.key === "/") {
    event.preventDefault();
    search.focus();
  }
  const step = { j: 1, k: -1 }[event.key];
  if (!step) return;
  const links = [...(list.hidden ? hits : list).querySelectorAll("a")];
  const from = links.includes(event.target) ? event.target : list.querySelector("[aria-current]");
  links[links.indexOf(from) + step]?.focus();
});
