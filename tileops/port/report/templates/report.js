const form = document.querySelector(".filters");

function filter() {
  const { search, family, stage, shown } = form.elements;
  for (const item of document.querySelectorAll("[data-op]")) {
    item.hidden = !(
      item.dataset.op.toLowerCase().includes(search.value.trim().toLowerCase()) &&
      ["", item.dataset.family].includes(family.value) &&
      ["", item.dataset.stage].includes(stage.value)
    );
  }
  shown.value = `${document.querySelectorAll("tr[data-op]:not([hidden])").length} shown`;
}

form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
filter();

for (const link of document.querySelectorAll("a[href^='#']")) {
  link.addEventListener("click", () => (document.querySelector(link.hash).open = true));
}
