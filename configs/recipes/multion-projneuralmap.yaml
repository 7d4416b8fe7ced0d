extends: multion-nomap
agent: {map: projected}
