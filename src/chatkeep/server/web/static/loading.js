// Pieces of the page that the server renders on demand.

export function say(text) {
  const status = document.getElementById("status");
  status.textContent = text;
  setTimeout(() => status.textContent === text && status.replaceChildren(), 4000);
}

// With this header an error comes as plain text.
const csrf = () => document.querySelector("[data-csrf]").dataset.csrf;
const refusal = (status, text) => Object.assign(new Error(text || `The server answered ${status}.`), { status });

function signedOut() {
  location.reload();
  return new Error("You are signed out.");
}

export async function fetchText(url, options) {
  const response = await fetch(url, { ...options, headers: { "x-csrf-token": csrf() } });
  if (response.redirected) throw signedOut();
  if (!response.ok) throw refusal(response.status, await response.text());
  return response.text();
}

export async function fetchPiece(url) {
  return Object.assign(document.createElement("template"), { innerHTML: await fetchText(url) }).content;
}

// The answer is lines of JSON, each passed on as it arrives. Unlike fetch, this can tell how much has been sent.
export function post(url, body, onLine, onSent) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    const wasRedirected = () => new URL(request.responseURL).pathname !== new URL(url, location).pathname;
    let seen = 0;
    const read = () => {
      if (request.status !== 200 || wasRedirected()) return;
      const lines = request.responseText.split("\n").slice(0, -1);
      for (const line of lines.slice(seen)) onLine(JSON.parse(line));
      seen = lines.length;
    };
    request.open("POST", url);
    request.setRequestHeader("x-csrf-token", csrf());
    request.upload.onprogress = ({ loaded, total }) => seen || onSent?.(loaded / (total || 1));
    request.onprogress = read;
    request.onerror = () => reject(new Error("The connection to the server was lost."));
    request.onload = () => {
      if (wasRedirected()) return reject(signedOut());
      if (request.status >= 300) return reject(refusal(request.status, request.responseText));
      resolve(read());
    };
    request.send(body);
  });
}

// A "more" button is replaced by what it points to, when it is pressed or comes near the view.
export function loadOnScroll(scroller, decorate) {
  const observer = new IntersectionObserver(
    (changes) => changes.forEach((change) => change.isIntersecting && load(change.target)),
    { root: scroller, rootMargin: "400px" },
  );
  const loading = new WeakSet();

  async function load(button) {
    if (loading.has(button)) return;
    loading.add(button);
    let piece;
    try {
      piece = await fetchPiece(button.dataset.more);
    } catch (error) {
      loading.delete(button);
      return say(`Could not load more. ${error.message}`);
    }
    const fromBottom = scroller.scrollHeight - scroller.scrollTop;
    const hadFocus = button === document.activeElement;
    const first = piece.querySelector("a");
    observer.unobserve(button);
    button.replaceWith(piece);
    refresh();
    if ("older" in button.dataset) scroller.scrollTop = scroller.scrollHeight - fromBottom;
    if (hadFocus) first?.focus({ preventScroll: true });
  }

  function refresh() {
    decorate(scroller);
    for (const button of scroller.querySelectorAll("[data-more]")) observer.observe(button);
  }

  scroller.addEventListener("click", ({ target }) => target.matches("[data-more]") && load(target));
  refresh();
  return refresh;
}
