extends: pointnav
tasks:
  lookahead: {weight: 0.5, file: lookahead.py}
