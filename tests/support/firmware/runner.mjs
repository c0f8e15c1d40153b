// What runner.c does, for the wasm module "program". Each of calls.json is a list of steps.
import fs from "node:fs";

const { exports } = new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync("program")), {});
const calls = JSON.parse(fs.readFileSync("calls.json"));
const input = fs.readFileSync("input");
const output = fs.openSync("output", "w");
const base = Math.ceil(exports.__heap_base.value / 64) * 64;

for (let at = 0; at < input.length; ) {
  const [number, bytes] = [input.readUInt32LE(at), input.readUInt32LE(at + 4)];
  const missing = base + bytes - exports.memory.buffer.byteLength;
  if (missing > 0) exports.memory.grow(Math.ceil(missing / 65536));
  const memory = new Uint8Array(exports.memory.buffer, base, bytes);
  memory.set(input.subarray(at + 12, (at += 12 + bytes)));
  const answer = new Int32Array(4);
  for (const [name, values] of calls[number - 1]) {
    const typed = ([kind, value]) => (kind === "size" ? BigInt(value) : base + Number(value));
    answer[0] = exports[name](...values.map(typed));
  }
  fs.writeSync(output, answer);
  fs.writeSync(output, memory);
}
