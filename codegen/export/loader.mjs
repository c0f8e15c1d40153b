const ARRAYS = {
  bool: Uint8Array, float16: Uint16Array, bfloat16: Uint16Array,
  float32: Float32Array, float64: Float64Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
// A module that exports what it imports, since a table holds only WebAssembly functions.
const CALLBACK = [
  0, 97, 115, 109, 1, 0, 0, 0, 1, 6, 1, 96, 2, 127, 127, 0,
  2, 7, 1, 1, 101, 1, 102, 0, 0, 7, 5, 1, 1, 102, 0, 0,
];
const PAGE = 65536;

const count = (shape) => shape.reduce((product, size) => product * size, 1);
const isList = (value) => Array.isArray(value) || ArrayBuffer.isView(value);
const floordiv = (dividend, divisor) => (divisor ? Math.floor(dividend / divisor) : 0);

async function compiled(source) {
  if (source instanceof WebAssembly.Module) return source;
  if (typeof source === "string" || source instanceof URL) {
    if (globalThis.process?.versions?.node && !/^(https?|data|blob):/.test(source)) {
      // The name is worked out so that bundlers for browsers do not look for it.
      const files = await import(["node:fs", "promises"].join("/"));
      source = await files.readFile(/^file:/.test(source) ? new URL(source) : source);
    } else {
      source = await fetch(source);
    }
  }
  if (typeof source.arrayBuffer === "function") {
    if (source.ok === false) throw new Error(`${source.url} could not be loaded: ${source.status}`);
    source = await source.arrayBuffer();
  }
  return WebAssembly.compile(source);
}

// The elements of an argument in order, and its shape if that is stated or shown by nesting.
function flattened(value, label) {
  if (isList(value?.data)) return [value.data, value.shape];
  if (["number", "bigint", "boolean"].includes(typeof value)) return [[value], []];
  if (!isList(value)) throw new TypeError(`${label} must be an array or a number, not ${value}`);
  if (!isList(value[0])) return [value, value.shape];
  const rows = value.map((row) => flattened(row, label));
  const shapes = rows.map(([data, shape]) => shape ?? [data.length]);
  if (new Set(shapes.map(String)).size > 1) throw new RangeError(`the rows of ${label} differ`);
  return [rows.flatMap(([data]) => [...data]), [rows.length, ...shapes[0]]];
}

function converted(data, dtype, label) {
  const Type = ARRAYS[dtype];
  if (data instanceof Type) return data;
  if (dtype.endsWith("float16")) {
    throw new TypeError(`${label} must be a Uint16Array of ${dtype} bits`);
  }
  const result = new Type(data.length);
  for (let i = 0; i < data.length; i++) {
    const x = data[i];
    if (!["number", "bigint", "boolean"].includes(typeof x)) {
      throw new TypeError(`${label} holds ${JSON.stringify(x)}, which is no number`);
    }
    const isWide = dtype.endsWith("int64");
    if (!isWide) result[i] = dtype === "bool" ? x != 0 : Number(x);
    else if (Number.isInteger(Number(x))) result[i] = BigInt(x);
    if (dtype.includes("int") && result[i] != x) {
      throw new RangeError(`${label} holds ${x}, which is no ${dtype}`);
    }
  }
  return result;
}

// In a shape, a number is a fixed size, a string names a size, and a function works one out.
function sizesOf(inputs) {
  const sizes = new Map();
  const valueOf = (size) =>
    typeof size === "function" ? size(sizes) : typeof size === "string" ? sizes.get(size) : size;
  for (const { shape, stated } of inputs) {
    stated?.forEach((size, axis) => {
      if (typeof shape[axis] === "string" && !sizes.has(shape[axis])) sizes.set(shape[axis], size);
    });
  }
  // The length of a flat array tells the one size that is still unknown, which may help another.
  for (const _ of inputs) {
    for (const { shape, data } of inputs) {
      const open = shape.filter((size) => typeof size === "string" && !sizes.has(size));
      const known = count(shape.filter((size) => !open.includes(size)).map(valueOf));
      if (new Set(open).size === 1 && known) {
        sizes.set(open[0], Math.round((data.length / known) ** (1 / open.length)));
      }
    }
  }
  for (const { shape, stated, data, label } of inputs) {
    const wanted = shape.map(valueOf);
    if (!stated && wanted.includes(undefined)) {
      throw new TypeError(`the shape of ${label} is not clear from its length: pass { data, shape }`);
    }
    const isWhole = wanted.every((size) => Number.isInteger(size) && size >= 0);
    if (!isWhole || count(wanted) !== data.length || (stated && `${stated}` !== `${wanted}`)) {
      const given = `${data.length} elements${stated ? ` as [${stated}]` : ""}`;
      const sizes = shape.map((size, axis) => (typeof size === "string" ? size : wanted[axis]));
      throw new RangeError(`${label} must have the shape [${sizes}], but has ${given}`);
    }
  }
  return [sizes, valueOf];
}

function failure(name, message) {
  return Object.assign(new Error(message), { name });
}

class Instance {
  constructor(exports) {
    this.exports = exports;
    this.top = exports.__heap_base.value;
    this.context = LIBRARY.context && this.take(LIBRARY.context.bytes);
    this.reset();
  }

  take(bytes) {
    const start = Math.ceil(this.top / 64) * 64;
    const missing = start + bytes - this.exports.memory.buffer.byteLength;
    if (missing > 0) this.exports.memory.grow(Math.ceil(missing / PAGE));
    this.top = start + bytes;
    return start;
  }

  view(dtype, start, length) {
    return new ARRAYS[dtype](this.exports.memory.buffer, start, length);
  }

  copy(dtype, start, shape) {
    const array = this.view(dtype, start, count(shape)).slice();
    if (shape.length) return Object.defineProperty(array, "shape", { value: shape });
    return dtype === "bool" ? array[0] !== 0 : array[0];
  }

  reset() {
    if (LIBRARY.context) this.exports[LIBRARY.context.init](this.context);
    if (this.printer) this.view("uint32", this.context + LIBRARY.context.print, 1)[0] = this.printer;
  }

  async printTo(print) {
    const f = (_, start) => {
      const bytes = this.view("uint8", start >>> 0);
      // An exception must not pass through the module, whose stack it would leave half used.
      try {
        print(new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0))));
      } catch (error) {
        this.thrown.push(error);
      }
    };
    const { instance } = await WebAssembly.instantiate(new Uint8Array(CALLBACK), { e: { f } });
    const table = this.exports.__indirect_function_table;
    this.printer = table.grow(1);
    table.set(this.printer, instance.exports.f);
    this.reset();
  }

  call(name, values) {
    if (this.thrown) throw new Error(`${name} cannot be called while another call is printing`);
    const bottom = this.top;
    this.thrown = [];
    try {
      return this.run(name, LIBRARY.functions[name], values);
    } finally {
      [this.top, this.thrown] = [bottom, undefined];
    }
  }

  run(name, { context, sizes: sizeNames, inputs, outputs, errors }, values) {
    if (values.length !== inputs.length) {
      const names = inputs.map((input) => input.name).join(", ");
      throw new TypeError(`${name} takes (${names}), but was given ${values.length} arguments`);
    }
    const given = inputs.map((input, position) => {
      const label = `${input.name} of ${name}`;
      const [original, stated] = flattened(values[position], label);
      if (input.written && !(original instanceof ARRAYS[input.dtype])) {
        throw new TypeError(`${label} is written to, so it must be a ${ARRAYS[input.dtype].name}`);
      }
      return { ...input, label, stated, data: converted(original, input.dtype, label) };
    });
    const [sizes, valueOf] = sizesOf(given);
    const numbers = sizeNames.map((size) => BigInt(sizes.get(size)));
    const workspace = this.exports[`${name}_workspace_bytes`](...numbers);
    if (workspace < 0) throw new RangeError(`the arguments of ${name} are too large`);

    const room = (dtype, length) => this.take(length * ARRAYS[dtype].BYTES_PER_ELEMENT);
    const starts = given.map(({ dtype, data }) => room(dtype, data.length));
    const results = outputs.map(({ dtype, shape, capacity }) => {
      if (capacity !== undefined) return { starts: [room(dtype, capacity), room("int64", shape.length)] };
      const sized = shape.map((size) => Math.max(valueOf(size), 0));
      return { starts: [room(dtype, count(sized))], sized };
    });
    const pointers = [...starts, ...results.flatMap((x) => x.starts), this.take(workspace)];
    given.forEach(({ dtype, data }, n) => this.view(dtype, starts[n], data.length).set(data));

    const status = this.exports[name](...(context ? [this.context] : []), ...numbers, ...pointers);
    if (this.thrown.length) throw this.thrown[0];
    if (status) throw failure(...(errors[status] ?? ["Error", `${name} gave the error ${status}`]));
    given.forEach(({ dtype, data, written }, n) => {
      if (written) data.set(this.view(dtype, starts[n], data.length));
    });
    const arrays = outputs.map(({ dtype, shape }, n) => {
      const { starts: [start, late], sized } = results[n];
      return this.copy(dtype, start, sized ?? Array.from(this.view("int64", late, shape.length), Number));
    });
    return arrays.length > 1 ? arrays : arrays[0];
  }

  variables() {
    const variables = {};
    for (const { name, dtype, shape, offset } of LIBRARY.context?.variables ?? []) {
      const set = (value) => {
        const [data, stated] = flattened(value, name);
        sizesOf([{ shape, stated, data, label: name }]);
        this.view(dtype, this.context + offset, data.length).set(converted(data, dtype, name));
      };
      const get = () => this.copy(dtype, this.context + offset, [...shape]);
      Object.defineProperty(variables, name, { get, set, enumerable: true });
    }
    return Object.seal(variables);
  }
}

export async function load(source = DEFAULT_SOURCE, { print } = {}) {
  const { exports } = await WebAssembly.instantiate(await compiled(await source), {});
  const instance = new Instance(exports);
  if (LIBRARY.context?.print !== undefined) await instance.printTo(print ?? toConsole());
  const library = { $reset: () => instance.reset(), $variables: instance.variables() };
  for (const name of Object.keys(LIBRARY.functions)) {
    library[name] = (...values) => instance.call(name, values);
  }
  return library;
}

function toConsole() {
  let unfinished = "";
  return (text) => {
    const lines = (unfinished + text).split("\n");
    unfinished = lines.pop();
    for (const line of lines) console.log(line);
  };
}
