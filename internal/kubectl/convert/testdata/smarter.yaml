- devicematch: ^fuse$
  nummaxdevices: 20
- devicematch: ^net/tun$
  nummaxdevices: 100
- devicematch: ^ttyUSB[0-9]*$
  nummaxdevices: 1
