-- The world, which every villager knows and the model reads once, and who lives in it.

return {
  world = "Thornwick is a small village by a dark forest. Wolves come at night, so the north gate is shut at dusk. "
    .. "The bell rings when there is danger. Answer in one short sentence. ",
  -- A small model keeps to a role better once it has seen itself play it, hence the greetings.
  villagers = {
    { name = "Brann", role = "guard", color = { 0.5, 0.7, 0.9 }, greeting = "Halt! I guard the gate against wolves." },
    { name = "Mirel", role = "herbalist", color = { 0.6, 0.83, 0.54 }, greeting = "Welcome, I sell healing herbs." },
    { name = "Osric", role = "smith", color = { 0.92, 0.58, 0.4 }, greeting = "I work iron at my forge all day." },
    { name = "Tilda", role = "innkeeper", color = { 0.93, 0.8, 0.45 }, greeting = "Come in, I have beds and stew." },
    { name = "Wren", role = "hunter", color = { 0.55, 0.82, 0.8 }, greeting = "Hush, I am tracking deer." },
    { name = "Aldous", role = "priest", color = { 0.78, 0.64, 0.92 }, greeting = "Bless you, I pray for us all." },
  },
}
