// Tensors grouped by the parts of their names. A scope's children are worked out only on demand.

const MOST_CHILDREN = 1200; // Smaller ones share one more scope.

class Scope {
  constructor(label, tensors, depth, parent) {
    Object.assign(this, { label, tensors, depth, parent });
    this.bytes = sum(tensors, (tensor) => tensor.bytes);
    this.isBad = tensors.some(nonFinite);
    // A chain of only children is one scope.
    const next = () => tensors[0].parts[this.depth];
    while (parent && next() !== undefined && tensors.every((t) => t.parts[this.depth] === next())) {
      this.label += tensors[0].separator + next();
      this.depth += 1;
    }
    this.path = parent?.parent ? parent.path + tensors[0].separator + this.label : this.label;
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
      all.sort((a, b) => b.isBad - a.isBad || b.bytes - a.bytes);
      const rest = all.length > MOST_CHILDREN ? all.splice(MOST_CHILDREN - 1) : [];
      if (rest.length) {
        const tensors = rest.flatMap((scope) => scope.tensors);
        all.push(new Scope(`${counted(rest.length)} more`, tensors, this.depth, this));
      }
      // However small a tensor with a NaN is, it needs a tile that can be seen.
      const least = this.bytes * Math.min(0.008, 0.1 / sum(all, (scope) => scope.isBad));
      for (const scope of all) scope.weight = Math.max(scope.bytes, scope.isBad ? least : 0);
      this.known = all.filter((scope) => scope.bytes).sort((a, b) => b.weight - a.weight);
    }
    return this.known;
  }

  // This scope and those around it, the outermost first.
  get trail() {
    return [...(this.parent?.trail ?? []), this];
  }

  // The scope inside this one that has this path, if there is any.
  find(path) {
    for (const child of this.children) {
      if (child.tensors.length < 2 || !path.startsWith(child.path)) continue;
      const found = child.path === path ? child : child.find(path);
      if (found) return found;
    }
    return null;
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
