extends: multion-paper-nomap
agent: {map: oracle-ego, hidden_size: 768}
