local environment = require("spec.support.environment")
local scratch = require("spec.support.scratch")
local settings = require("lunatensor.io.hub.settings")

describe("the Hub's settings", function()
  after_each(environment.restore)

  -- Each step adds a variable that must win over those before it.
  local function check_order(read, steps)
    local variables = { HOME = scratch.folder(), DISK = "/disk" }
    environment.replace(variables)
    for _, step in ipairs(steps) do
      variables[step[1]] = step[2]
      assert.equal(step[3] or step[2], read(settings.read()), step[1])
    end
  end

  it("find the cache as huggingface_hub does", function()
    check_order(function(found)
      return found.cache
    end, {
      { "HOME", "/home/me", "/home/me/.cache/huggingface/hub" },
      { "XDG_CACHE_HOME", "/xdg", "/xdg/huggingface/hub" },
      { "HF_HOME", "~/hf", "/home/me/hf/hub" },
      { "HF_HUB_CACHE", "", "/home/me/hf/hub" },
      { "HUGGINGFACE_HUB_CACHE", "$DISK/old", "/disk/old" },
      { "HF_HUB_CACHE", "${DISK}/$UNSET", "/disk/$UNSET" },
    })
  end)

  it("find the token", function()
    check_order(function(found)
      return found.token() or "none"
    end, {
      { "HF_HOME", scratch.folder(), "none" },
      { "HF_HOME", scratch.folder({ token = "home\n" }), "home" },
      { "HF_TOKEN_PATH", scratch.file("secret", "path"), "path" },
      { "HUGGING_FACE_HUB_TOKEN", "old" },
      { "HF_TOKEN", "new" },
      { "HF_HUB_DISABLE_IMPLICIT_TOKEN", "True", "none" },
    })
  end)

  it("find the certificates", function()
    check_order(function(found)
      return found.ca_file or found.ca_folder
    end, {
      { "SSL_CERT_DIR", "/folder" },
      { "SSL_CERT_FILE", "/ssl.pem" },
      { "CURL_CA_BUNDLE", "/curl.pem" },
      { "REQUESTS_CA_BUNDLE", "/requests.pem" },
    })
  end)

  it("know the words for offline", function()
    check_order(function(found)
      return tostring(found.offline)
    end, {
      { "TRANSFORMERS_OFFLINE", "On", "true" },
      { "HF_HUB_OFFLINE", "0", "false" },
      { "HF_HUB_OFFLINE", "TRUE", "true" },
    })
  end)
end)
