// Keeps the end of the transcript current. An event only says when to ask the server to render it again.

import { fetchPiece, say } from "./loading.js";

const PAUSE_MS = 200;
const RETRY_MS = 3000;
const NEAR_END_PX = 80;
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Returns a function to call when the page has loaded more messages by itself.
export function follow(transcript, refresh) {
  const messages = transcript.querySelector("#messages");
  let source, isStale, isBusy, isGone, hasOldFigures;

  // The first message that may yet change: a reply being written, a call that awaits results, or the last.
  function firstUnsettled(shown) {
    return shown.find((one) => one.dataset.status === "streaming") ?? shown.findLast((one) => !one.matches(".tool")) ?? shown.at(-1);
  }

  function merge(old, piece) {
    let previous = old[0].previousElementSibling;
    const unmatched = new Map(old.map((one) => [one.dataset.id, one]));
    for (let fresh of [...piece.children]) {
      const shown = unmatched.get(fresh.dataset.id);
      const results = (one) => one.querySelectorAll("section").length;
      if (shown?.dataset.status === "complete" && results(shown) === results(fresh)) {
        unmatched.delete(fresh.dataset.id);
        fresh = shown;
      } else {
        const folds = fresh.querySelectorAll("details");
        shown?.querySelectorAll("details").forEach((fold, index) => folds[index]?.toggleAttribute("open", fold.open));
        previous ? previous.after(fresh) : messages.prepend(fresh);
        hasOldFigures ||= !shown || fresh.dataset.status !== "streaming";
      }
      previous = fresh;
    }
    for (const one of unmatched.values()) one.remove();
  }

  async function update() {
    const shown = [...messages.querySelectorAll(":scope > article")];
    const first = firstUnsettled(shown);
    const address = new URL(transcript.dataset.messages, location);
    if (first?.dataset.seq > 1) address.searchParams.set("after", first.dataset.seq - 1);
    let piece = await fetchPiece(address);
    const isSameBranch = first && piece.querySelector("article")?.dataset.id === first.dataset.id;
    if (!isSameBranch && address.searchParams.has("after")) piece = await fetchPiece(transcript.dataset.messages);
    const wasAtEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < NEAR_END_PX;
    if (isSameBranch) {
      merge(shown.slice(shown.indexOf(first)), piece);
    } else if (first || piece.children.length) {
      messages.replaceChildren(piece);
      hasOldFigures = true;
    }
    refresh();
    if (wasAtEnd || !isSameBranch) transcript.scrollTop = transcript.scrollHeight;
  }

  async function updateFigures() {
    const piece = await fetchPiece(transcript.dataset.figures);
    const height = transcript.clientHeight;
    for (const fresh of [...piece.children]) document.getElementById(fresh.id).replaceWith(fresh);
    transcript.scrollTop += height - transcript.clientHeight;
    hasOldFigures = false;
  }

  async function catchUp() {
    if (isBusy) return;
    isBusy = true;
    // While newer messages wait behind a button, the end is not on the page.
    while (isStale && !isGone && !messages.querySelector("[data-more]:not([data-older])")) {
      isStale = false;
      try {
        await update();
        if (hasOldFigures) await updateFigures();
        await pause(PAUSE_MS);
      } catch (error) {
        isStale = true;
        isGone = [404, 410].includes(error.status);
        if (isGone) say("This conversation has been deleted.");
        await pause(RETRY_MS);
      }
    }
    isBusy = false;
  }

  function onNews() {
    isStale = true;
    catchUp();
  }

  // A browser has six connections to a server, so a tab that is out of sight gives its own up.
  function connect() {
    source?.close();
    if (document.hidden || isGone) return;
    source = new EventSource(transcript.dataset.events);
    for (const name of ["open", "message", "chunk", "end", "deleted"]) source.addEventListener(name, onNews);
    source.addEventListener("error", () => {
      source.close();
      onNews(); // Finds out whether the session or the sign-in has ended.
      setTimeout(connect, RETRY_MS);
    });
  }

  document.addEventListener("visibilitychange", connect);
  connect();
  return catchUp;
}
