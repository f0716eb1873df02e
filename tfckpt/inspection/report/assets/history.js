// Each tensor over the steps of a training run.

const MOST_LINES = 60;
const IN_TROUBLE = "Blew up or went NaN";

const roleOf = (series) => tensorNamed.get(series.name)?.role ?? "other";
const firstOf = (positions) => positions.reduce((a, b) => (b === null ? a : Math.min(a ?? b, b)), null);
const present = (series) => series.texts.filter(Boolean);
const largestChange = (series) => series.changes.reduce((a, b) => (b === null ? a : Math.max(a ?? 0, b)), null);
const isFrozen = (series) => largestChange(series) === 0;

function marksOf(group) {
  const marks = [
    [firstOf(group.map((series) => series.blewUp)), "blew up"],
    [firstOf(group.map((series) => series.wentBad)), "NaN or inf"],
  ].filter(([at]) => at !== null);
  return marks.length > 1 && marks[0][0] >= marks[1][0] ? marks.slice(1) : marks;
}

function troubleText(series) {
  if (series.blewUp !== null) return `Blew up at ${stepName(series.blewUp)}`;
  return series.wentBad === null ? "" : `NaN or inf at ${stepName(series.wentBad)}`;
}

// The tensors to which something happened at the first step at which it did, and that step.
function earliest(event) {
  const at = firstOf(allSeries.map((series) => series[event]));
  return [at, at === null ? [] : allSeries.filter((series) => series[event] === at)];
}

function historyFindings(table) {
  const links = (group, text = () => "") =>
    listed(group, MOST_NAMED, (series) => [tensorLink(series.name), text(series)], (count) =>
      button("link", `${counted(count)} more`, () => table.jumpTo(IN_TROUBLE)),
    );
  const [blewUpAt, blown] = earliest("blewUp");
  const [wentBadAt, bad] = earliest("wentBad");
  const growth = ({ levels }) => ` (norm ${brief(levels.slice(0, blewUpAt).findLast(Number.isFinite))} → ${brief(levels[blewUpAt])})`;
  const findings = [];
  if (blown.length) findings.push([`Blew up at step ${stepName(blewUpAt)}: `, ...links(blown, growth)]);
  if (bad.length) findings.push([`NaN or infinity first at step ${stepName(wentBadAt)}: `, ...links(bad)]);
  const { lastGood } = report.history;
  if (findings.length && lastGood === null) findings.push(["No earlier step is good."]);
  else if (findings.length) findings.push(["The last good checkpoint: ", element("span", "code", lastGood)]);
  const unread = steps.map((_, at) => at).filter((at) => steps[at].error);
  if (unread.length) {
    findings.push([`${countOf(unread.length, "step")} could not be read: `, ...listed(unread, MOST_NAMED, stepName), `. ${steps[unread[0]].error}`]);
  }
  return findings;
}

function historyColumns() {
  const colour = (series) => roleColour(roleOf(series));
  const end = (title, at) =>
    numberColumn(title, (s) => numberOf(present(s).at(at)), (s) => brief(present(s).at(at)));
  const finding = (s) =>
    s.trouble === null ? (isFrozen(s) ? "Never changed" : "") : element("span", "bad", troubleText(s));
  return [
    nameColumn(),
    { title: "Norm or value", className: "picture", cell: (s) => sparkline(s.levels, { colour: colour(s), trouble: s.trouble }) },
    end("First", 0),
    end("Last", -1),
    { title: "Change", className: "picture", cell: (s) => sparkline(s.changes, { colour: colour(s), fromZero: true }) },
    numberColumn("Largest change", largestChange, (s) => changeText(largestChange(s))),
    { title: "Finding", className: "tight wide", key: (s) => s.trouble ?? (isFrozen(s) ? steps.length : null), cell: finding },
  ];
}

// Returns the findings, for the top of the page.
function showHistory() {
  byId("history").hidden = false;
  const range = steps.length > 1 ? `, from ${stepName(0)} to ${stepName(steps.length - 1)}` : "";
  byId("steps").textContent = countOf(steps.length, "step") + range;
  const rank = (series) => series.trouble ?? steps.length + (roleOf(series) !== "weight");
  const ordered = allSeries
    .map((series) => [rank(series), naturalKey(series.name), series])
    .sort((a, b) => a[0] - b[0] || compare(a[1], b[1]))
    .map((keyed) => keyed[2]);
  const weights = ordered.filter((series) => roleOf(series) === "weight" && !series.isScalar);
  const lines = weights.slice(0, MOST_LINES).reverse().map(({ name, levels, blewUp }) => ({
    name,
    figures: levels,
    colour: blewUp === null ? roleColour("weight") : "var(--bad)",
    faint: blewUp === null,
  }));
  const title = `The norm of ${weights.length > lines.length ? `${lines.length} of ${counted(weights.length)} weights` : "each weight"}`;
  const marks = marksOf(allSeries);
  atEachWidth(byId("norms"), (width) =>
    byId("norms").replaceChildren(lines.length ? lineFigure(title, lines, { width, height: 220, marks }) : ""),
  );
  const tests = [[IN_TROUBLE, (s) => s.trouble !== null], ["Never changed", isFrozen], ["Scalars", (s) => s.isScalar]];
  const table = new Table(byId("series"), {
    columns: historyColumns(),
    filters: filtersOf("All tensors", allSeries, [...tests, ...roleTests()]),
    text: (series) => series.name,
    pageRows: 12,
  });
  table.show(ordered);
  return historyFindings(table);
}

function historyDetail(series, width) {
  const level = series.isScalar ? "Value" : "Norm";
  const colour = roleColour(roleOf(series));
  const marks = marksOf([series]);
  const holder = element("div");
  new Table(holder, {
    columns: [
      { title: "Step", cell: stepName },
      { title: level, className: "number", cell: (at) => series.texts[at].replace("nan", "NaN") || "–" },
      { title: "Change", className: "number", cell: (at) => changeText(series.changes[at]) || "–" },
    ],
    pageRows: 10,
  }).show(steps.map((_, at) => at));
  const changes = { width, height: 130, marks: [], fromZero: true, text: changeText };
  return [
    lineFigure(level, [{ figures: series.levels, colour }], { width, height: 170, marks }),
    lineFigure("Change since the step before", [{ figures: series.changes, colour }], changes),
    holder,
  ];
}
