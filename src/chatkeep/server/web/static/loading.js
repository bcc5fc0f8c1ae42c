// Pieces of the page that the server renders on demand.

export function say(text) {
  const status = document.getElementById("status");
  status.textContent = text;
  setTimeout(() => status.textContent === text && status.replaceChildren(), 4000);
}

export async function fetchText(url) {
  const response = await fetch(url);
  if (response.redirected) location.reload(); // Signed out.
  if (response.redirected || !response.ok) throw new Error(`The server answered ${response.status}.`);
  return response.text();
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
    const piece = document.createElement("template");
    try {
      piece.innerHTML = await fetchText(button.dataset.more);
    } catch (error) {
      loading.delete(button);
      return say(`Could not load more. ${error.message}`);
    }
    const fromBottom = scroller.scrollHeight - scroller.scrollTop;
    const hadFocus = button === document.activeElement;
    const first = piece.content.querySelector("a");
    observer.unobserve(button);
    button.replaceWith(piece.content);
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
}
