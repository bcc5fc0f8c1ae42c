// Search as you type. The hits take the place of the list of sessions.

import { fetchText, loadOnScroll } from "./loading.js";
import { showLocalTimes } from "./times.js";

const PAUSE_MS = 150;

export function searchAsYouType(box, hits, list) {
  const refresh = loadOnScroll(hits, showLocalTimes);
  let timer, request;

  async function search() {
    request?.abort();
    const { signal } = (request = new AbortController());
    const address = new URL(box.dataset.search, location);
    const words = box.value.trim();
    address.searchParams.set("q", words);
    try {
      hits.innerHTML = words && (await fetchText(address, { signal }));
    } catch (error) {
      if (signal.aborted) return;
      hits.replaceChildren(Object.assign(document.createElement("p"), { className: "note", textContent: error.message }));
    }
    list.hidden = Boolean(words);
    hits.hidden = !words;
    hits.scrollTop = 0;
    refresh();
  }

  box.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(search, PAUSE_MS);
  });
  box.addEventListener("keydown", (event) => {
    if (event.isComposing || !["Enter", "ArrowDown"].includes(event.key)) return;
    event.preventDefault();
    hits.querySelector("a")?.focus();
  });
  if (box.value) search();
}
