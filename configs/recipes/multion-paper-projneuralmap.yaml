# The agent that won the 2021 challenge.
extends: multion-paper-nomap
edition: multion-2021
agent: {map: projected}
