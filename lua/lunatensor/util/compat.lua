--- The parts of Lua's standard library that not every supported Lua has. The library takes them from here, so that
--- it never has to patch a host's globals.

return {
  pack = table.pack,
  unpack = table.unpack,
  number_kind = math.type,
  to_integer = math.tointeger,
  pack_bytes = string.pack,
  unpack_bytes = string.unpack,
  utf8 = utf8,
}
