// Draws the plots and wires the page's few controls. The page's text and tables need none of this.

const places = [...document.querySelectorAll(".plot")];

async function drawPlots() {
  const roots = {};
  for (const place of places) {
    place.id = `plot-${place.dataset.root}`;
    roots[place.dataset.root] = place.id;
  }
  const saved = JSON.parse(document.getElementById("plots").textContent);
  // Bokeh pairs places with plots by position, not by id.
  const root_ids = saved.roots.map((root) => root.id);
  await Bokeh.embed.embed_items({ report: saved }, [{ docid: "report", roots, root_ids }]);
  return Bokeh.documents[0];
}

function wireLegend(plots) {
  for (const button of document.querySelectorAll("button[data-marks]")) {
    button.addEventListener("click", () => {
      const visible = button.getAttribute("aria-pressed") !== "true";
      button.setAttribute("aria-pressed", visible);
      for (const renderer of plots.roots().flatMap((plot) => plot.renderers)) {
        if (renderer.name === button.dataset.marks) renderer.visible = visible;
      }
    });
  }
}

function wireZoom(plots) {
  const clock = plots.get_model_by_name("clock");
  for (const button of document.querySelectorAll("button[data-zoom], button[data-pan]")) {
    button.addEventListener("click", () => {
      const [first, last] = clock.bounds;
      const before = clock.end - clock.start;
      const span = Math.min(Math.max(before * (button.dataset.zoom ?? 1), 0.1), last - first);
      const middle = clock.start + before * (0.5 + Number(button.dataset.pan ?? 0));
      const start = Math.min(Math.max(middle - span / 2, first), last - span);
      clock.setv({ start, end: start + span });
    });
  }
}

// A finger that lands on a plot is scrolling the page; the buttons zoom.
function leaveSwipesToThePage(plots) {
  if (!matchMedia("(pointer: coarse)").matches) return;
  for (const tool of plots.roots().flatMap((plot) => plot.toolbar.tools)) {
    if (tool.type === "BoxZoomTool") tool.active = false;
  }
}

// Canvases are not redrawn for paper, so the print style scales each from the width that it has on screen.
function prepareForPaper() {
  const watcher = new ResizeObserver((entries) => {
    if (matchMedia("print").matches) return;
    for (const { target, contentRect } of entries) target.style.setProperty("--drawn", contentRect.width);
  });
  places.forEach((place) => watcher.observe(place));

  let folded = [];
  addEventListener("beforeprint", () => {
    folded = [...document.querySelectorAll("details:not([open], .stays-folded)")];
    folded.forEach((each) => (each.open = true));
  });
  addEventListener("afterprint", () => folded.forEach((each) => (each.open = false)));
}

prepareForPaper();
if (places.length > 0) {
  const plots = await drawPlots();
  wireLegend(plots);
  wireZoom(plots);
  leaveSwipesToThePage(plots);
}
document.body.dataset.drawn = places.length;
