description: Prototypical Networks (Snell et al., 2017), by episodes alone.
head: prototypical
stages:
  - name: episodes
    rounds: 80
    objectives:
      prototypical: {}
    server: {momentum: 0.5}
