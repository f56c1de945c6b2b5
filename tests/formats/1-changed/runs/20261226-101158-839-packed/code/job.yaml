name: packed
time: 5m
memory: 100M
retry: 1
pack: 2
snapshot: true
metrics: score-$N.json
env: {MOST: 1}
sweep: {env.N: [1, 2, 3, 4]}
run: bash work.sh
