extends: multion-paper-nomap
agent: {map: oracle, hidden_size: 768}
tasks: {}
