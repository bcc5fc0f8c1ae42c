// Times and days, in the viewer's own zone.

const moment = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const day = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

export function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) time.textContent = moment.format(new Date(time.dateTime));
}

export function groupByDay(list) {
  const yesterday = new Date();
  yesterday.setDate(yesterday.getDate() - 1);
  const names = { [day.format(new Date())]: "Today", [day.format(yesterday)]: "Yesterday" };
  let previous;
  for (const link of list.querySelectorAll(".session")) {
    const date = day.format(new Date(link.dataset.time));
    const group = "pinned" in link.dataset ? "Pinned" : (names[date] ?? date);
    if (group !== previous && link.previousElementSibling?.tagName !== "H2") {
      link.before(Object.assign(document.createElement("h2"), { textContent: group }));
    }
    previous = group;
  }
}
