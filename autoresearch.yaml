# Every key is optional, and a flag overrides it.
problem: qr_v2
agent: auto    # tuner
runner: auto   # local (this machine's GPU) or cpu; auto takes the GPU if there is one

# When `run` ends.
# goal: 10%    # or 1200us, 1.2ms, 2x, n=512:2ms
# max_experiments: 200
# max_time: 8h

# The header of submission.py.
leaderboard: qr_v2
gpu: B200
