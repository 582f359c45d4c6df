// All that a reader of this page cannot read: what is cut off, broken, under 11 px, or too faint.
() => {
  const faults = new Set(), root = document.querySelector("article") ?? document.body;
  const report = (kind, element) => faults.add(`${kind}: ${element.textContent.trim().slice(0, 60)}`);
  const shown = (element) => element.checkVisibility({ opacityProperty: true, visibilityProperty: true });
  const ancestors = (element) => (element ? [element, ...ancestors(element.parentElement)] : []);
  if (document.documentElement.scrollWidth > innerWidth) faults.add("cut: the page");

  for (const element of root.querySelectorAll("svg.marks, svg.marks text, .verdict, td, dd")) {
    const { left, right, width } = element.getBoundingClientRect();
    if (!width || !shown(element)) continue;
    const frames = ancestors(element.parentElement).filter((each) => getComputedStyle(each).overflowX !== "visible");
    const edges = [{ left: 0, right: innerWidth }, ...frames.map((each) => each.getBoundingClientRect())];
    if (edges.some((edge) => left < edge.left - 1.5 || right > edge.right + 1.5)) report("cut", element);
    // A label that Vega cut short. Only a token's, which starts with its position, may be.
    if (element.matches("text") && /^(?!(► )?\d+ ).+…$/.test(element.textContent)
      && !element.closest(".role-title")) report("cut", element);
  }

  // A short word or a number that a table's cell breaks across lines.
  const range = document.createRange();
  for (const cell of [...root.querySelectorAll("th, td")].filter(shown).slice(0, 2000)) {
    const texts = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT);
    for (let text; (text = texts.nextNode());) {
      if (text.parentElement.closest("code")) continue;
      for (const word of text.data.matchAll(/(?<!\S)[\w.%]{2,14}(?!\S)/g)) {
        range.setStart(text, word.index);
        range.setEnd(text, word.index + word[0].length);
        const lines = new Set([...range.getClientRects()].filter((box) => box.width).map((box) => Math.round(box.top)));
        if (lines.size > 1) faults.add(`broken: ${word[0]}`);
      }
    }
  }

  for (const dashes of root.querySelectorAll(".role-legend-symbol path[stroke-dasharray]")) {
    if (getComputedStyle(dashes).stroke === "rgba(0, 0, 0, 0)") faults.add("faint: a legend's dashes");
  }

  const pixel = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  function luminance(colours) {
    for (const colour of colours) { pixel.fillStyle = colour; pixel.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...pixel.getImageData(0, 0, 1, 1).data].map((value) => (value / 255) ** 2.2);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  }
  const dark = !document.querySelector("article") && matchMedia("(prefers-color-scheme: dark)").matches;
  for (const element of root.querySelectorAll(":not(script, style, mjx-container *, pre *)")) {
    const own = [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
    if (!own || !shown(element)) continue;
    const style = getComputedStyle(element), svg = element.closest("svg");
    const scale = svg ? svg.getBoundingClientRect().width / svg.viewBox.baseVal.width : 1;
    if (parseFloat(style.fontSize) * scale < 10.95) report("small", element);
    if (svg) continue; // A chart has its own white ground in both themes.
    const ground = [dark ? "#121212" : "white", ...ancestors(element).reverse().map((each) => getComputedStyle(each).backgroundColor)];
    const ratio = luminance(ground) / luminance([...ground, style.color]);
    if (Math.max(ratio, 1 / ratio) < 3) report("faint", element);
  }
  return [...faults];
}
