apiVersion: akri.sh/v0
kind: AgentStatus
metadata: {name: edge-1}
spec:
  scan: {key: a2V5, question: '{"list":{}}'}
status:
  version: 0.2.0
  scan: {key: a2V5, answer: YW5zd2Vy}
