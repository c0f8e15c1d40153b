import { load } from "./digits.mjs";

// In the training data a digit fills the height of a 32 by 32 bitmap, in strokes about this thick.
const SIDE = 32;
const THICKNESS = 5.5;
// It is never as wide as the bitmap. The network sees the drawing squeezed to each of these.
const WIDTHS = [16, 13, 19];

const [pad, seen, answer, status, chances, clear] = ["pad", "seen", "answer", "status", "chances", "clear"]
  .map((id) => document.getElementById(id));
const bitmap = new OffscreenCanvas(SIDE, SIDE).getContext("2d", { willReadFrequently: true });
chances.innerHTML = Array.from({ length: 10 }, (_, n) => `<li>${n}<div></div><small></small></li>`).join("");

const { recognise } = await load().catch((error) => {
  status.textContent = error.message;
  throw error;
});
let strokes = [];

function paint(context, thickness, place = (point) => point) {
  context.clearRect(0, 0, context.canvas.width, context.canvas.height);
  Object.assign(context, { lineWidth: thickness, lineCap: "round", lineJoin: "round", strokeStyle: "#23201c" });
  context.beginPath();
  for (const stroke of strokes) {
    context.moveTo(...place(stroke[0]));
    for (const point of stroke) context.lineTo(...place(point));
  }
  context.stroke();
}

function bitmapOf(widest) {
  const [[left, right], [top, bottom]] = [0, 1].map((axis) => {
    const values = strokes.flat().map((point) => point[axis]);
    return [Math.min(...values), Math.max(...values)];
  });
  const down = (SIDE - THICKNESS) / Math.max(bottom - top, 1);
  const across = Math.min(down * 1.2, widest / Math.max(right - left, 1));
  // A narrow digit was enlarged more, and its stroke with it.
  const thickness = THICKNESS + Math.max(0, 8 - (right - left) * across) * 0.7;
  paint(bitmap, thickness, ([x, y]) => [
    SIDE / 2 + (x - (left + right) / 2) * across,
    SIDE / 2 + (y - (top + bottom) / 2) * down,
  ]);
  const { data } = bitmap.getImageData(0, 0, SIDE, SIDE);
  return Array.from({ length: SIDE * SIDE }, (_, n) => data[4 * n + 3] / 255);
}

function show() {
  paint(pad.getContext("2d"), 36);
  const [odds, pixels] = strokes.length ? recognise(WIDTHS.flatMap(bitmapOf)) : [[], []];
  const best = odds.indexOf(Math.max(...odds));
  answer.textContent = best < 0 ? "?" : best;
  status.textContent = best < 0 ? "Draw one from 0 to 9." : `${Math.round(100 * odds[best])}% sure`;
  [...chances.children].forEach((row, digit) => {
    const percent = `${Math.round(100 * (odds[digit] ?? 0))}%`;
    row.classList.toggle("best", digit === best);
    row.style.setProperty("--chance", percent);
    row.lastChild.textContent = percent;
  });
  const image = new ImageData(8, 8);
  pixels.forEach((ink, n) => (image.data[4 * n + 3] = 255 * ink));
  seen.getContext("2d").putImageData(image, 0, 0);
}

function extend({ offsetX, offsetY }) {
  const scale = pad.width / pad.clientWidth;
  strokes.at(-1).push([offsetX * scale, offsetY * scale]);
  show();
}

pad.addEventListener("pointerdown", (event) => {
  pad.setPointerCapture(event.pointerId);
  strokes.push([]);
  extend(event);
});
pad.addEventListener("pointermove", (event) => pad.hasPointerCapture(event.pointerId) && extend(event));
clear.addEventListener("click", () => {
  strokes = [];
  show();
});
show();
