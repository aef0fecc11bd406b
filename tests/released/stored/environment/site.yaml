schema: 1
groups:
  - {name: compute, nodes: "g[1-2]", driver: "396.44", gpus: [{name: V100, count: 4}]}
