const experiments = [...document.querySelectorAll(".experiment")];

document.getElementById("filter").addEventListener("input", (event) => {
  const words = event.target.value.toLowerCase().split(/\s+/);
  for (const experiment of experiments) {
    const text = (experiment.firstElementChild.textContent + experiment.querySelector(".note").textContent).toLowerCase();
    experiment.hidden = !words.every((word) => text.includes(word));
  }
});

function openLinked() {
  const linked = document.getElementById(location.hash.slice(1));
  if (!experiments.includes(linked)) return;
  linked.hidden = false;
  linked.open = true;
  linked.scrollIntoView();
}
addEventListener("hashchange", openLinked);
openLinked();
