// Writing numbers. The page's data has figures as text, which keeps large integers and infinity.

const counted = (number) => number.toLocaleString("en-US");
const countOf = (number, noun) => `${counted(number)} ${noun}${number === 1 ? "" : "s"}`;
const shapeText = (sizes) => (sizes.length ? `[${sizes.join(", ")}]` : "scalar");
const numberOf = (text) => (text ? Number(text.replace("inf", "Infinity")) : null);

function scaled(number, units) {
  let power = 0;
  while (power < units.length - 1 && number >= 999.95 * 1000 ** power) power += 1;
  return (power ? (number / 1000 ** power).toFixed(1) : number) + units[power];
}

const sizeText = (bytes) => scaled(bytes, [" B", " KB", " MB", " GB", " TB", " PB"]);

// "0%" is only for none, and "100%" only for all.
function percent(part, whole) {
  const share = (100 * part) / (whole || 1);
  if (share > 0 && share < 0.1) return "<0.1%";
  const rounded = [1, 2, 3, 4].map((decimals) => Number(share.toFixed(decimals)));
  const shown = rounded.find((each) => each < 100 || part >= whole);
  return shown === undefined ? ">99.9999%" : `${shown}%`;
}

// A figure, as text or as a number, shortened for a table.
function brief(figure, digits = 4) {
  const [text, number] = [`${figure ?? ""}`, Number(figure)];
  if (!Number.isFinite(number)) return text.replace("Infinity", "inf").replace("nan", "NaN");
  if (/^-?\d{0,7}$/.test(text)) return text;
  const size = Math.abs(number);
  if (size >= 1e-3 && size < Math.max(1e6, 10 ** digits)) {
    return `${Number(number.toPrecision(Math.max(digits, `${Math.round(size)}`.length)))}`;
  }
  return number.toExponential(digits > 4 ? digits - 1 : 2).replace(/\.?0*e\+?/, "e");
}

// How many digits it takes to tell apart the numbers between `low` and `high`.
function digitsBetween(low, high) {
  const size = Math.max(Math.abs(low), Math.abs(high));
  return Math.max(4, Math.ceil(Math.log10(size / (high - low))) + 2);
}

// A relative change: a percentage, and from ten times on a factor.
function changeText(change) {
  if (change === null || Number.isNaN(change)) return "";
  if (change === Infinity) return "inf";
  return change < 10 ? `${brief(Number((100 * change).toPrecision(3)))}%` : `${brief(change, 3)}×`;
}

function nonFiniteText({ nan, inf }) {
  return [nan && `${counted(nan)} NaN`, inf && `${counted(inf)} inf`].filter(Boolean).join(", ");
}
