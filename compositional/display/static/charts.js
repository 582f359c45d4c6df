// Draw each chart from the Vega-Lite spec that the build wrote into the page.
for (const chart of document.querySelectorAll("div.chart")) {
  const spec = JSON.parse(chart.querySelector("script").textContent);
  vegaEmbed(chart.appendChild(document.createElement("div")), spec, {
    actions: false,
    renderer: "svg",
  });
}
