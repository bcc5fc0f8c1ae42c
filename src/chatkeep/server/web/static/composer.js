// Continue, stop, edit and regenerate. The reply itself arrives through live.js.

import { fetchText, post } from "./loading.js";

export function compose(form, transcript) {
  const box = form.elements.text;
  const problem = form.querySelector(".problem");
  const editor = document.querySelector("#edit form");
  const streaming = () => document.querySelector("article[data-status=streaming]");
  const report = (error) => (problem.textContent = error.message);
  let isAsking = false;

  // Resolves to whether the server took the question.
  async function ask(fields) {
    let isTaken = false;
    isAsking = true;
    problem.textContent = "";
    if (transcript) transcript.scrollTop = transcript.scrollHeight;
    try {
      await post(form.action, new URLSearchParams(fields), (line) => {
        isTaken = true;
        isAsking = false;
        problem.textContent = line.problem ?? "";
        const isEndShown = transcript && !transcript.querySelector("[data-more]:not([data-older])");
        if (line.address && !isEndShown) {
          sessionStorage.problem = problem.textContent;
          location.assign(line.address);
        }
      });
    } catch (error) {
      if (!isTaken) report(error); // Otherwise the turn goes on without this connection.
    }
    if (!isTaken) isAsking = false;
    return isTaken;
  }

  async function edit(button) {
    editor.elements.text.value = await fetchText(button.dataset.edit);
    editor.elements.replaces.value = button.closest("article").dataset.id;
    editor.parentElement.showModal();
  }

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const text = box.value;
    if (isAsking || streaming() || !text.trim()) return;
    box.value = "";
    if (!(await ask({ text }))) box.value = text + box.value;
  });
  editor?.addEventListener("submit", async () => {
    const { text, replaces } = editor.elements;
    if (!(await ask({ text: text.value, replaces: replaces.value }))) box.value ||= text.value;
  });
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  });
  document.addEventListener("click", ({ target }) => {
    if (target.matches("[data-edit]")) edit(target).catch(report);
    if (target.matches("[data-regenerate]") && !isAsking) ask({});
    if (target.matches("[data-stop]")) {
      post(target.dataset.stop, new URLSearchParams({ message_id: streaming().dataset.id })).catch(report);
    }
    if (target.matches("[data-regenerate], [data-stop], [data-send]")) box.focus(); // The button is about to hide.
  });
  problem.textContent = sessionStorage.problem ?? "";
  delete sessionStorage.problem;
}
