// Streams Watch with stubs made from proto/ alone, and prints each event as a line of JSON.
//
//   node watch.cjs PROTO_FOLDER ADDRESS [CLUSTER]
const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");

const [folder, address, clusterName] = process.argv.slice(2);
const options = { includeDirs: [folder], longs: String, enums: String };
const api = grpc.loadPackageDefinition(loader.loadSync("rackfit/v1/service.proto", options));
const client = new api.rackfit.v1.InventoryService(address, grpc.credentials.createInsecure());

client
  .watch({ clusterName, heartbeat: { seconds: 300 } })
  .on("data", (event) => console.log(JSON.stringify(event)))
  .on("error", (error) => {
    console.log(JSON.stringify({ ended: grpc.status[error.code] }));
    client.close();
  });
