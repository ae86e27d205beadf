local environment = require("spec.support.environment")
local files = require("lunatensor.util.files")
local scratch = require("spec.support.scratch")
local source = require("lunatensor.io.source")

describe("the real Hub #hub", function()
  local NAME = "sentence-transformers/all-MiniLM-L6-v2"

  -- The process's own variables, with an empty cache.
  local function isolate(variables)
    variables.HF_HUB_CACHE = scratch.folder()
    environment.replace(setmetatable(variables, {
      __index = function(_, name)
        return os.getenv(name)
      end,
    }))
    return variables.HF_HUB_CACHE
  end

  after_each(environment.restore)

  it("fills an empty cache, which then serves offline", function()
    local cache = isolate({})
    local opened = source.open(NAME)
    assert.equal("bert", opened:json("config.json").model_type)
    assert.is_true(opened:json("1_Pooling/config.json").pooling_mode_mean_tokens)
    assert.same({ true, false }, { opened:has("model.safetensors"), opened:has("no_such_file.json") })
    assert.equal(2, #files.list(cache .. "/models--sentence-transformers--all-MiniLM-L6-v2/blobs"))
    assert.equal(opened:read("config.json"), source.open(NAME, { local_files_only = true }):read("config.json"))
  end)

  it("is not trusted without its certificate authority", function()
    isolate({ REQUESTS_CA_BUNDLE = scratch.folder() .. "/absent.pem", SSL_CERT_DIR = "" })
    assert.error_matches(function()
      source.open(NAME):read("config.json")
    end, "absent.pem")
  end)
end)
