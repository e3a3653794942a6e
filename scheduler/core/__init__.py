"""The pure scheduler: state, events and a time go in; a plan with reasons comes out."""
