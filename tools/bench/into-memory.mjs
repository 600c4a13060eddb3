// Prints the seconds that the library takes to have all of a model's tensors in memory, once it is imported.
import { pathToFileURL } from "node:url";

const { Warmstart } = await import(pathToFileURL("dist/client.js").href);

const startedAt = performance.now();
const tensors = [];
for await (const tensor of new Warmstart().tensors({ endpoint: "bench" })) tensors.push(tensor);
if (tensors.length === 0) throw new Error("The model has no tensors.");
console.log((performance.now() - startedAt) / 1000);
