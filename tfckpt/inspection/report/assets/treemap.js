// The treemap of sizes. It is one stop for Tab, and the arrow keys move among its tiles.

const TITLE_HEIGHT = 22;
const MOST_NESTING = 4;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const enterScope = (scope) => goTo({ scope: scope.parent ? scope.path : null, tensor: null });

// Lays scopes, largest first, in strips along the shorter side, each as near to squares as it gets.
function* squarified(scopes, [x, y, width, height]) {
  const areaPerByte = (width * height) / sum(scopes, (scope) => scope.weight);
  const areas = scopes.map((scope) => scope.weight * areaPerByte);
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

function tileOf(scope, [x, y, width, height], isOpen) {
  const isTensor = scope.tensors.length === 1;
  const select = () => (isTensor ? openTensor(scope.tensors[0].name) : enterScope(scope));
  const tile = Object.assign(button("tile", "", select), { scope, tabIndex: -1 });
  tile.classList.toggle("open", isOpen);
  tile.classList.toggle("non-finite", scope.isBad);
  const gap = Math.min(width, height) > 6 ? 2 : 0.5;
  const box = { left: x, top: y, width: width - gap, height: height - gap };
  for (const [side, pixels] of Object.entries(box)) tile.style[side] = `${pixels}px`;
  tile.centre = [x + width / 2, y + (isOpen ? TITLE_HEIGHT : height) / 2];
  const [label, size] = [(scope.isBad ? "⚠\uFE0E " : "") + scope.label, sizeText(scope.bytes)];
  const lines = isOpen ? [`${label} · ${size}`] : [label, size];
  const room = width > 44 ? Math.max(0, Math.floor((height - 6) / 15)) : 0;
  tile.append(...lines.slice(0, room).map((text) => element("span", "", text)));
  if (!room) tile.style.padding = "0";
  if (!isOpen && !(scope.isBad && isTensor)) tile.style.background = scope.bands;
  const name = isTensor ? scope.tensors[0].name : scope.path;
  const held = isTensor ? size : `${size} in ${countOf(scope.tensors.length, "tensor")}`;
  tile.title = tile.ariaLabel = `${name}\n${held}${scope.isBad ? ", with NaN or infinity" : ""}`;
  return tile;
}

function* tilesOf(parent, area, nesting = 1) {
  for (const [scope, box] of squarified(parent.children, area)) {
    const [x, y, width, height] = box;
    if (!(width > 1 && height > 1)) continue;
    const roomy = nesting < MOST_NESTING && width > 110 && height > 80 && scope.tensors.length > 1;
    const isOpen = roomy && (width * height) / scope.children.length > 900;
    yield tileOf(scope, box, isOpen);
    const inside = [x + 4, y + TITLE_HEIGHT, width - 8, height - TITLE_HEIGHT - 4];
    if (isOpen) yield* tilesOf(scope, inside, nesting + 1);
  }
}

class Treemap {
  constructor(holder) {
    Object.assign(this, { holder, tiles: [] });
    holder.onkeydown = (event) => this.onKey(event);
    holder.addEventListener("focusin", ({ target }) => this.stopAt(target));
    atEachWidth(holder, () => this.scope && this.show(this.scope, this.stop?.scope));
  }

  // The keyboard stays on the tile that holds `former`, or else goes to the first.
  show(scope, former) {
    const hadFocus = this.holder.contains(document.activeElement);
    this.scope = scope;
    this.tiles = [...tilesOf(scope, [0, 0, this.holder.clientWidth, this.holder.clientHeight])];
    this.holder.replaceChildren(...this.tiles);
    const trail = former?.trail ?? [];
    this.stopAt(this.tiles.findLast((tile) => trail.includes(tile.scope)) ?? this.tiles[0]);
    if (hadFocus) this.focus();
  }

  stopAt(tile) {
    if (this.stop) this.stop.tabIndex = -1;
    this.stop = tile;
    if (tile) tile.tabIndex = 0;
  }

  focus() {
    this.stop?.focus({ preventScroll: true });
  }

  onKey(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const goesUp = ["Escape", "Backspace"].includes(event.key) && this.scope.parent;
    if (!goesUp && !ARROWS[event.key]) return;
    event.preventDefault();
    if (goesUp) enterScope(this.scope.parent);
    else this.neighbour(event.target, ARROWS[event.key])?.focus();
  }

  // Left and right go through all tiles in order. Up and down go to the nearest one that way.
  neighbour(from, [across, down]) {
    if (across) return this.tiles[this.tiles.indexOf(from) + across];
    const [x, y] = from.centre;
    const distance = ({ centre }) => Math.abs(centre[1] - y) + 2 * Math.abs(centre[0] - x);
    const ahead = this.tiles.filter(({ centre }) => (centre[1] - y) * down > 1);
    return ahead.sort((a, b) => distance(a) - distance(b))[0];
  }
}
