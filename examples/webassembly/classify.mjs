// Classifies one digit. From the project's root:
//
//     castnet compile examples/digits/digits.onnx --dim batch=1 -o target/digits.wasm
//     node examples/webassembly/classify.mjs target/digits.wasm
//
// In a browser, only the reading of the two files differs.

import { readFileSync } from "node:fs";

const pixels = readFileSync(new URL("../digits/seven.txt", import.meta.url), "utf8").match(/\d+/g).map(Number);
const { instance } = await WebAssembly.instantiate(readFileSync(process.argv[2]));
const { memory, digits_run, digits_weights, digits_workspace, digits_io, digits_sizes } = instance.exports;

// The module has room for each tensor: the inputs, and then the outputs.
const addresses = new Uint32Array(memory.buffer, digits_io.value, 2);
const sizes = new Uint32Array(memory.buffer, digits_sizes.value, 2);
const [image, scores] = [0, 1].map((n) => new Float32Array(memory.buffer, addresses[n], sizes[n] / 4));

image.set(pixels);
const status = digits_run(digits_weights.value, digits_io.value, digits_workspace.value, 0);
if (status !== 0) throw new Error(`the run failed with status ${status}`);
console.log(`The digit is ${scores.indexOf(Math.max(...scores))}.`);
