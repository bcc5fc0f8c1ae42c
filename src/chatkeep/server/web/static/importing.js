// Import the files that are dropped on the page, or picked in the dialog.

import { post } from "./loading.js";

export function importFiles(dialog) {
  const picker = dialog.querySelector("input");
  let queue = Promise.resolve();
  let hasImported = false;

  async function upload(file, row) {
    const [bar, outcome] = row.querySelectorAll("progress, div");
    const fail = (text) => Object.assign(outcome, { className: "problem", textContent: text });
    const show = (text, share) => ((outcome.textContent = text), (bar.value = share));
    const address = new URL(dialog.dataset.import, location);
    address.searchParams.set("name", file.name);
    let hasEnded = false;
    const onLine = (line) => {
      hasImported = true;
      hasEnded = !("share" in line);
      if (line.report) outcome.innerHTML = line.report;
      else if (line.problem) fail(line.problem);
      else show("Importing…", line.share);
    };
    try {
      if (file.size > dialog.dataset.limit) throw new Error("This file is too large for the page. Use chatkeep import.");
      await post(address, file.slice(0, file.size, "application/octet-stream"), onLine, (share) => show("Uploading…", share));
      if (!hasEnded) fail("The import broke off. Import the file again to add the rest.");
    } catch (error) {
      fail(error.message);
    }
    bar.remove();
    if (!dialog.open) dialog.showModal(); // It was closed too early for the report.
  }

  function add(files) {
    if (!dialog.open) dialog.showModal();
    for (const file of files) {
      const row = dialog.querySelector("template").content.firstElementChild.cloneNode(true);
      row.querySelector("b").textContent = file.name;
      dialog.querySelector("[aria-live]").append(row);
      queue = queue.then(() => upload(file, row));
    }
  }

  picker.addEventListener("change", () => {
    add([...picker.files]);
    picker.value = "";
  });
  dialog.addEventListener("close", () => {
    const wouldLoseWork = dialog.querySelector("progress") || document.querySelector("#composer textarea")?.value;
    if (hasImported && !wouldLoseWork) location.reload();
  });
  for (const name of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(name, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", name === "dragover");
      if (name === "drop") add(event.dataTransfer.files);
    });
  }
}
