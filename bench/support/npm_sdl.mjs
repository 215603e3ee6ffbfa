// Compiles SDL files with Akash's npm SDK, and prints one JSON line for each.
//
//   node npm_sdl.mjs hash|all|time FILE...
//
// Run it in a folder whose node_modules holds @akashnetwork/chain-sdk. `time` adds the best time
// from text to hash in microseconds, over rounds that last for $SECONDS_TO_TIME.
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

const home = resolve("node_modules/@akashnetwork/chain-sdk");
const entry = JSON.parse(readFileSync(resolve(home, "package.json"), "utf8")).exports["."].import;
const sdk = await import(pathToFileURL(resolve(home, entry)));

async function compile(text) {
  const result = sdk.generateManifest(sdk.yaml.raw(text));
  if (!result.ok) throw new Error(result.value.map((error) => error.message).join("; "));
  return { ...result.value, version: await sdk.generateManifestVersion(result.value.groups) };
}

const [mode, ...paths] = process.argv.slice(2);
const texts = paths.map((path) => readFileSync(path, "utf8"));
const lines = [];
for (const text of texts) {
  try {
    const { groups, groupSpecs, version } = await compile(text);
    const line = { hash: Buffer.from(version).toString("hex") };
    if (mode === "all") {
      line.manifest = sdk.manifestToSortedJSON(groups);
      line.groups = JSON.parse(sdk.manifestToSortedJSON(groupSpecs));
    }
    lines.push(line);
  } catch (error) {
    lines.push({ rejected: error.message });
  }
}

if (mode === "time") {
  const until = performance.now() + 1000 * Number(process.env.SECONDS_TO_TIME);
  for (let round = 0; round < 3 || performance.now() < until; round++) {
    for (const [index, line] of lines.entries()) {
      if (line.rejected) continue;
      const start = performance.now();
      await compile(texts[index]);
      line.microseconds = Math.min(line.microseconds ?? Infinity, 1000 * (performance.now() - start));
    }
  }
}
for (const line of lines) console.log(JSON.stringify(line));
