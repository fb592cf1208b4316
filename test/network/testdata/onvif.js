// Finds cameras with npm's onvif, and prints what each tells that client.
// Arguments: user name, password. A camera whose UUID ends in "d" is asked with HTTP Digest.
const { Cam, Discovery } = require('onvif');
const { promisify } = require('util');

const [username, password] = process.argv.slice(2);

async function describe(match) {
  const uuid = match.endpointReference.address;
  const url = new URL(match.XAddrs.split(' ')[0]);
  const cam = new Cam({
    hostname: url.hostname, port: url.port, path: url.pathname,
    username, password, useWSSecurity: !uuid.endsWith('d'), autoconnect: false,
  });
  const call = (name, ...args) => promisify(cam[name]).call(cam, ...args);
  await call('getSystemDateAndTime');
  await call('getServices', false);
  try {
    const { manufacturer } = await call('getDeviceInformation');
    const [first] = await call('getNetworkInterfaces');
    const profiles = await call('getProfiles');
    const stream = await call('getStreamUri', { protocol: 'RTSP', profileToken: profiles.at(-1).$.token });
    return `${uuid} ${url} ${manufacturer} ${first.info.hwAddress} ${stream.uri}`;
  } catch (error) {
    return /authoriz|authentic/i.test(error.message) ? `${uuid} refused` : `${uuid} ${error.stack}`;
  }
}

Discovery.probe({ resolve: false, timeout: 1500, device: 'eth0' }, async (error, replies) => {
  if (error) throw error;
  const lines = await Promise.all(replies.map((reply) => describe(reply.probeMatches.probeMatch)));
  console.log(lines.sort().join('\n'));
  process.exit(0);
});
