local files = require("lunatensor.util.files")
local scratch = require("spec.support.scratch")
local source = require("lunatensor.io.source")

local FILES = {
  ["config.json"] = '{"size": 3}',
  ["inner/notes.txt"] = "notes",
  ["pointer.json"] = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
  ["page.json"] = "\n<!doctype html>\n<html>",
  ["cut.json"] = '{\n"size": ',
  ["number.json"] = "3",
}

for kind, name in pairs({ ["a folder"] = scratch.folder(FILES), buffers = FILES }) do
  describe("a source over " .. kind, function()
    local opened = source.open(name)

    it("gives its files, and nil for others", function()
      assert.same({ { size = 3 }, "notes" }, { opened:json("config.json"), opened:read("inner/notes.txt") })
      assert.same({ true, false, false }, { opened:has("config.json"), opened:has("inner"), opened:has("absent") })
      assert.same({}, { opened:read("absent"), opened:json("absent"), opened:path("absent") })
      assert.equal(name ~= FILES and files.join(name, "config.json") or nil, opened:path("config.json"))
      assert.equal(opened, source.open(opened))
    end)

    it("says what is wrong with a file", function()
      assert.error_matches(function()
        opened:json("pointer.json")
      end, "pointer.json is a Git LFS pointer")
      assert.error_matches(function()
        opened:json("page.json")
      end, "page.json is an HTML page")
      assert.error_matches(function()
        opened:json("cut.json")
      end, "cut.json, line 2: not valid JSON")
      assert.error_matches(function()
        opened:json("number.json")
      end, "number.json must hold a JSON object, not 3")
      assert.error_matches(function()
        opened:need("absent")
      end, "has no absent$")
      assert.error_matches(function()
        opened:read("../1/config.json")
      end, "not the name of a file inside it")
    end)
  end)
end

describe("source.open", function()
  it("refuses what is no source", function()
    assert.error_matches(function()
      source.open("./absent")
    end, "there is no folder './absent'")
    assert.error_matches(function()
      source.open(scratch.file("a.bin", ""))
    end, "is a file: give its folder")
    assert.error_matches(function()
      source.open(3)
    end, "must be a Hub name, a folder, or a table")
    assert.error_matches(function()
      source.open({ ["config.json"] = {} })
    end, "not 'config.json' to a table")
    assert.error_matches(function()
      source.open(".", { revison = "v1" })
    end, "did you mean 'revision'")
  end)
end)
