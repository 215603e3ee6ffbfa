// Reads a provider with Akash's npm SDK, and prints each reply as a line of JSON.
//
//   node --input-type=module - URL GPU_MODEL < akash_sdk.mjs
//
// It ends after the second Status of the stream.
import { createProviderSDK } from "@akashnetwork/chain-sdk";

const [baseUrl, model] = process.argv.slice(2);
const provider = createProviderSDK({ baseUrl }).akash.provider.v1;

const text = (value) => (value instanceof Uint8Array ? new TextDecoder().decode(value) : value);
const readable = (_, value) => (typeof value === "bigint" ? String(value) : text(value));
const print = (reply) => console.log(JSON.stringify(reply, readable));
const amount = (value) => ({ val: BigInt(value) });

function asking(gpus) {
  const attributes = gpus ? [{ key: `vendor/nvidia/model/${model}`, value: "true" }] : [];
  const resource = {
    id: 1,
    cpu: { units: amount(500) },
    memory: { quantity: amount(2 ** 30) },
    gpu: { units: amount(gpus), attributes },
  };
  const price = { denom: "uakt", amount: "1.5" };
  return { groupSpec: { name: "group", resources: [{ resource, count: 1, price }] } };
}

print(await provider.getStatus());
for (const gpus of [0, 1, 9]) print(await provider.bidScreening(asking(gpus)));
let left = 2;
for await (const status of await provider.streamStatus()) {
  print(status);
  if (--left === 0) process.exit(0);
}
