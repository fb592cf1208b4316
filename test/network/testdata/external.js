// Both sides of the handler protocol, on grpc-js and protobufjs, from the field numbers alone:
//   handler AGENT_SOCKET ENDPOINT DEVICE_ID
//   agent AGENT_SOCKET DETAILS
const grpc = require("@grpc/grpc-js");
const protobuf = require("protobufjs");

const { root } = protobuf.parse(`syntax = "proto3";
  message Empty {}
  enum Kind { UDS = 0; NETWORK = 1; }
  message Register { string name = 1; string endpoint = 2; Kind kind = 3; bool shared = 4; }
  message Bytes { optional bytes vec = 1; }
  message Request { string details = 1; map<string, Bytes> properties = 2; }
  message Response { repeated Device devices = 1; }
  message Device { string id = 1; map<string, string> properties = 2; repeated Mount mounts = 3; repeated Spec specs = 4; }
  message Mount { string container = 1; string host = 2; bool readOnly = 3; }
  message Spec { string container = 1; string host = 2; string permissions = 3; }`);

const encode = (name) => (value) => Buffer.from(root.lookupType(name).encode(root.lookupType(name).fromObject(value)).finish());
const decode = (name) => (data) => root.lookupType(name).toObject(root.lookupType(name).decode(data), { bytes: String });
const method = (path, request, response, responseStream) => ({
  path,
  responseStream,
  requestSerialize: encode(request),
  requestDeserialize: decode(request),
  responseSerialize: encode(response),
  responseDeserialize: decode(response),
});
const registration = { register: method("/v0.Registration/RegisterDiscoveryHandler", "Register", "Empty", false) };
const discovery = { discover: method("/v0.DiscoveryHandler/Discover", "Request", "Response", true) };

const address = (endpoint) => (endpoint.startsWith("/") ? `unix:${endpoint}` : endpoint.replace("http://", ""));
const dial = (service, endpoint) =>
  new (grpc.makeGenericClientConstructor(service))(address(endpoint), grpc.credentials.createInsecure(), { "grpc.enable_http_proxy": 0 });
const check = (then) => (error) => {
  if (error) throw error;
  then();
};
function serve(endpoint, service, methods, then) {
  const server = new grpc.Server();
  server.addService(service, methods);
  server.bindAsync(address(endpoint), grpc.ServerCredentials.createInsecure(), check(then));
}

const roles = {
  // Like Akri's own, it registers again only when a stream is dropped, and is silent while it has no devices.
  handler(agent, endpoint, id) {
    const register = () => {
      const network = !endpoint.startsWith("/");
      const request = { name: "sensors", endpoint, kind: network ? "NETWORK" : "UDS", shared: network };
      dial(registration, agent).register(request, new grpc.Metadata({ waitForReady: true }), (error) =>
        error ? setTimeout(register, 100) : console.log("registered"),
      );
    };
    const discover = (call) => {
      const { details, properties } = call.request;
      if (details === "invalid") return call.emit("error", { code: grpc.status.INVALID_ARGUMENT, details: "no such key" });
      if (details === "none") return;
      const device = {
        id,
        properties: { DETAILS: details, PROPERTIES: JSON.stringify(properties ?? {}) },
        mounts: [{ container: "/in", host: "/out", readOnly: true }],
        specs: [{ container: "/dev/in", host: "/dev/out", permissions: "rw" }],
      };
      call.on("cancelled", () => setTimeout(register, 1000)); // At its next scan.
      call.write({ devices: [device] });
    };
    serve(endpoint, discovery, { discover }, register);
  },

  agent(socket, details) {
    const register = ({ request }, answer) => {
      answer(null, {});
      console.log(JSON.stringify(request));
      dial(discovery, request.endpoint)
        .discover({ details })
        .on("data", (list) => console.log(JSON.stringify(list)))
        .on("error", (error) => console.log("code", error.code));
    };
    serve(socket, registration, { register }, () => console.log("serving"));
  },
};

const [role, ...args] = process.argv.slice(2);
roles[role](...args);
