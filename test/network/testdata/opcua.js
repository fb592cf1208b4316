// node-opcua as a peer:
//   server PORT ADVERTISED_HOST NAME [DISCOVERY_SERVER_URL]
//   directory PORT ADVERTISED_HOST
//   client URL...   reads each server's state, as a workload would
const opcua = require("node-opcua");

const [role, ...args] = process.argv.slice(2);
const trusting = (name) =>
  new opcua.OPCUACertificateManager({ rootFolder: `${process.env.HOME}/${name}`, automaticallyAcceptUnknownCertificate: true });

const roles = {
  async server(port, hostname, name, discoveryServerEndpointUrl) {
    const server = new opcua.OPCUAServer({
      port: Number(port),
      hostname,
      resourcePath: "/UA/Line",
      serverInfo: { applicationUri: `urn:example:${name}`, applicationName: { text: name } },
      serverCertificateManager: trusting("server"),
      discoveryServerEndpointUrl,
      registerServerMethod: discoveryServerEndpointUrl ? opcua.RegisterServerMethod.LDS : opcua.RegisterServerMethod.HIDDEN,
    });
    server.on("serverRegistered", () => console.log("registered"));
    await server.start();
    console.log("serving", server.getEndpointUrl());
  },

  async directory(port, hostname) {
    const server = new opcua.OPCUADiscoveryServer({ port: Number(port), hostname, serverCertificateManager: trusting("directory") });
    await server.start();
    console.log("serving");
  },

  async client(...urls) {
    setTimeout(() => process.exit(2), 30000); // It would retry for ever.
    for (const url of urls) {
      const client = opcua.OPCUAClient.create({ endpointMustExist: false, connectionStrategy: { maxRetry: 0 } });
      await client.withSessionAsync(url, async (session) => {
        const state = await session.read({ nodeId: opcua.VariableIds.Server_ServerStatus_State });
        console.log(url, "is", opcua.ServerState[state.value.value]);
      });
    }
    process.exit(0);
  },
};

roles[role](...args).catch((error) => {
  console.error(error);
  process.exit(1);
});
