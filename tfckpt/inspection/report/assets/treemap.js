// The treemap of sizes. A scope's children are worked out only when it is drawn.

const MOST_TILES = 1200; // Of one scope; smaller ones share a tile.
const TITLE_HEIGHT = 21;
const MOST_NESTING = 4;

class Scope {
  constructor(label, tensors, depth, parent) {
    Object.assign(this, { label, tensors, depth, parent });
    this.bytes = sum(tensors, (tensor) => tensor.bytes);
    // A chain of only children is one scope.
    const next = () => tensors[0].parts[this.depth];
    while (parent && next() !== undefined && tensors.every((t) => t.parts[this.depth] === next())) {
      this.label += `/${next()}`;
      this.depth += 1;
    }
  }

  get children() {
    if (!this.known) {
      // A name can be both a tensor and a scope: `w` beside `w/Adam`.
      const groups = groupedBy(this.tensors, (tensor) => tensor.parts[this.depth]);
      const all = [...groups].flatMap(([label, tensors]) =>
        label === undefined
          ? tensors.map((tensor) => new Scope(tensor.parts.at(-1), [tensor], this.depth, this))
          : new Scope(label, tensors, this.depth + 1, this),
      );
      all.sort((a, b) => b.bytes - a.bytes);
      const rest = all.length > MOST_TILES ? all.splice(MOST_TILES - 1) : [];
      if (rest.length) {
        const tensors = rest.flatMap((scope) => scope.tensors);
        all.push(new Scope(`${counted(rest.length)} more`, tensors, this.depth, this));
      }
      this.known = all.filter((scope) => scope.bytes).sort((a, b) => b.bytes - a.bytes);
    }
    return this.known;
  }

  get roleBytes() {
    const bytes = Object.fromEntries(Object.keys(ROLES).map((role) => [role, 0]));
    for (const tensor of this.tensors) bytes[tensor.role] += tensor.bytes;
    return Object.entries(bytes).filter(([, size]) => size);
  }

  // A background with a band for each role, as wide as its share.
  get bands() {
    let edge = 0;
    const stops = this.roleBytes.map(([role, bytes]) => {
      const start = edge;
      edge += (100 * bytes) / this.bytes;
      return `${roleColour(role)} ${start}% ${edge}%`;
    });
    return `linear-gradient(to right, ${stops.join(", ")})`;
  }
}

// Lays scopes, largest first, in strips along the shorter side, each as near to squares as it gets.
function* squarified(scopes, [x, y, width, height]) {
  const areaPerByte = (width * height) / sum(scopes, (scope) => scope.bytes);
  const areas = scopes.map((scope) => scope.bytes * areaPerByte);
  for (let first = 0; first < scopes.length; ) {
    const side = Math.min(width, height);
    const worstRatio = (total, smallest) =>
      Math.max((side ** 2 * areas[first]) / total ** 2, total ** 2 / (side ** 2 * smallest));
    let [end, total] = [first + 1, areas[first]];
    while (worstRatio(total + areas[end], areas[end]) <= worstRatio(total, areas[end - 1])) {
      total += areas[end++];
    }
    const thickness = total / side;
    const upright = width >= height;
    for (let along = 0; first < end; first += 1) {
      const length = areas[first] / thickness;
      const box = upright ? [x, y + along, thickness, length] : [x + along, y, length, thickness];
      yield [scopes[first], box];
      along += length;
    }
    if (upright) [x, width] = [x + thickness, width - thickness];
    else [y, height] = [y + thickness, height - thickness];
  }
}

function* tilesOf(parent, area, onSelect, nesting = 1) {
  for (const [scope, [x, y, width, height]] of squarified(parent.children, area)) {
    if (!(width > 1 && height > 1)) continue;
    const roomy = nesting < MOST_NESTING && width > 110 && height > 80 && scope.tensors.length > 1;
    const open = roomy && (width * height) / scope.children.length > 900;
    const tile = element("div", open ? "tile open" : "tile");
    const gap = Math.min(width, height) > 6 ? 2 : 0.5;
    const box = { left: x, top: y, width: width - gap, height: height - gap };
    for (const [side, pixels] of Object.entries(box)) tile.style[side] = `${pixels}px`;
    const size = sizeText(scope.bytes);
    const lines = open ? [`${scope.label} · ${size}`] : [scope.label, size];
    const room = width > 44 ? Math.floor((height - 6) / 15) : 0;
    tile.append(...lines.slice(0, Math.max(0, room)).map((line) => element("span", "", line)));
    if (room < 1) tile.style.padding = "0";
    if (!open) tile.style.background = scope.bands;
    const title = scope.tensors.length > 1 ? scope.label : scope.tensors[0].name;
    tile.title = `${title}\n${size} in ${countOf(scope.tensors.length, "tensor")}`;
    tile.onclick = () => onSelect(scope);
    yield tile;
    const inside = [x + 3, y + TITLE_HEIGHT, width - 6, height - TITLE_HEIGHT - 3];
    if (open) yield* tilesOf(scope, inside, onSelect, nesting + 1);
  }
}
