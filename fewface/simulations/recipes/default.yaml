description: Warp prediction on every face, then prototypical episodes and a classifier on the labelled ones.
stages:
  - name: warp
    rounds: 40
    objectives:
      warp: {batch: 32}
    server: {momentum: 0.5}
  - name: episodes
    rounds: 60
    objectives:
      prototypical: {}
      classifier: {batch: 16}
    server: {momentum: 0.5}
