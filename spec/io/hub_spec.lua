local core = require("lunatensor.util.core")
local environment = require("spec.support.environment")
local fake_hub = require("spec.support.fake_hub")
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local process = require("spec.support.process")
local scratch = require("spec.support.scratch")
local server = require("spec.support.server")
local source = require("lunatensor.io.source")
local tables = require("lunatensor.util.tables")
local tiny = require("spec.support.tiny")

local WEIGHTS = ("0123456789abcde"):rep(70000)
local FILES = { ["config.json"] = "{}\n", ["model.safetensors"] = WEIGHTS, ["pool/a b#.txt"] = "inner", empty = "" }

describe("the Hub client", function()
  local hub, variables, commit, folder

  before_each(function()
    hub = fake_hub.start("org/model")
    commit = hub.push(FILES)
    variables = { HF_ENDPOINT = hub.front.url .. "/", HF_HOME = scratch.folder(), HF_HUB_DISABLE_PROGRESS_BARS = "1" }
    folder = variables.HF_HOME .. "/hub/models--org--model"
    environment.replace(variables)
  end)

  after_each(function()
    environment.restore()
    hub.close()
  end)

  local function run(work)
    return server.run(hub.servers, work)
  end

  local function read(file, options, name)
    return run(function()
      return source.open(name or "org/model", options):read(file)
    end)
  end

  local function gets_weights(options)
    assert.is_true(read("model.safetensors", options) == WEIGHTS)
  end

  local function fails(pattern, file, options, name)
    assert.error_matches(function()
      read(file or "config.json", options, name)
    end, pattern)
  end

  -- Applies `change` to the storage host's replies, with their number.
  local function tamper_storage(change)
    hub.tamper = function(request, reply)
      if not request.path:find("/resolve/") then change(reply, #hub.storage.requests) end
    end
  end

  local function ranges()
    return tables.map(hub.storage.requests, function(request)
      return request.headers.range or "all"
    end)
  end

  describe("cache", function()
    it("has huggingface_hub's layout", function()
      assert.same({ "{}\n", "inner", "" }, { read("config.json"), read("pool/a b#.txt"), read("empty") })
      assert.is_nil(read("vocab.txt"))
      assert.equal(commit, files.read(folder .. "/refs/main"))
      assert.equal("", files.read(("%s/.no_exist/%s/vocab.txt"):format(folder, commit)))
      local moved = scratch.path()
      files.rename(folder, moved)
      assert.equal("inner", files.read(("%s/snapshots/%s/pool/a b#.txt"):format(moved, commit)))
      -- The name that `git hash-object` gives.
      local blob = files.real_path(moved) .. "/blobs/0967ef424bce6791893e9a57bb952f80fd536e93"
      assert.equal(blob, files.real_path(("%s/snapshots/%s/config.json"):format(moved, commit)))
    end)

    it("needs one request for a branch, and none for a commit", function()
      local function count_requests(options)
        hub.front.requests = {}
        run(function()
          local opened = source.open("org/model", options)
          assert(opened:json("config.json") and not opened:has("vocab.txt") and opened:path("model.safetensors"))
        end)
        return #hub.front.requests
      end
      count_requests()
      assert.same({ 1, 0 }, { count_requests(), count_requests({ revision = commit }) })
    end)

    it("shares a file between commits, and tells that one exists without downloading it", function()
      assert.is_true(run(function()
        return source.open("org/model"):has("model.safetensors")
      end))
      assert.same({}, ranges())
      gets_weights()
      local newer = hub.push(FILES)
      gets_weights()
      assert.same({ { "all" }, newer }, { ranges(), files.read(folder .. "/refs/main") })
    end)

    it("answers alone when offline", function()
      fails("not in the cache, and local_files_only is set", "config.json", { local_files_only = true })
      read("config.json")
      hub.front.requests, variables.HF_HUB_OFFLINE = {}, "yes"
      assert.same({ "{}\n" }, { read("config.json"), read("empty") })
      local opened = source.open("org/model")
      assert.error_matches(function()
        opened:need("empty")
      end, "no empty in the cache, and HF_HUB_OFFLINE is set")
      assert.same({}, hub.front.requests)
    end)

    it("stands in at once for a Hub that fails", function()
      read("config.json")
      for _, reply in ipairs({ { status = 503 }, { status = 404 }, { status = 200 }, { silent = true } }) do
        hub.front.requests, hub.tamper = {}, function()
          return reply
        end
        assert.same({ "{}\n", 1 }, { read("config.json"), #hub.front.requests })
      end
    end)

    it("takes no file for absent because the Hub is busy", function()
      read("config.json")
      hub.front.requests, hub.tamper =
        {}, function()
          return #hub.front.requests <= 2 and { status = 429, headers = { ["Retry-After"] = 0 } }
        end
      assert.equal("inner", read("pool/a b#.txt"))
      hub.tamper = function()
        return { status = 429, headers = { ["Retry-After"] = 0, ["X-Error-Message"] = "Slow\27 down" } }
      end
      fails("the server answered 429 %(Slow%? down%)", "empty")
    end)

    it("does without a ref that it cannot write", function()
      read("config.json")
      files.remove(folder .. "/refs")
      files.write(folder .. "/refs", "in the way")
      assert.equal("{}\n", read("config.json"))
    end)

    it("works on a file system without locks", function()
      local file = core.open_file(scratch.path(), "append")
      local methods = debug.getmetatable(file).__index
      local try_lock = methods.try_lock
      finally(function()
        methods.try_lock = try_lock
        file:close()
      end)
      methods.try_lock = function() end
      gets_weights()
    end)

    it("keeps weights mapped, and gives an adapter the base that it was trained on", function()
      local contents, adapter = {}, scratch.path()
      for name, bytes in pairs(tiny.buffers("chat")) do
        contents["inner/" .. name] = bytes
      end
      hub.push(contents, "v1")
      local model = run(function()
        return lt.load("org/model", { revision = "v1", subfolder = "inner" })
      end)
      assert.is_true(model.model.embed_tokens.weight._native:is_mapped())
      model:add_adapter("a"):save_adapter("a", adapter)
      local opened = run(function()
        return lt.load(adapter)
      end)
      assert.same({ "org/model", { "default" } }, { opened.name, (opened:list_adapters()) })
    end)

    it("gives the files of a subfolder", function()
      assert.same({ "inner" }, { read("a b#.txt", { subfolder = "pool/" }), read("empty", { subfolder = "pool" }) })
      fails("subfolder must be a path inside", "config.json", { subfolder = "../x" })
    end)

    it("lets two processes download a file once between them", function()
      local marks, code =
        scratch.folder(), [[
        local ok, bytes = pcall(function() return require("lunatensor.io.source").open("org/model"):read(%q) end)
        print(ok and #bytes or bytes)
        io.open(%q, "w"):close()]]
      local own = tables.merge(variables, { HF_HUB_CACHE = variables.HF_HOME .. "/hub", HF_HUB_OFFLINE = "0" })
      own.HF_TOKEN, own.no_proxy = "unused", "*"
      local waits = tables.map({ "/a", "/b" }, function(mark)
        return process.start(process.command(code:format("model.safetensors", marks .. mark), own))
      end)
      -- Storage stays shut until both have asked about the file, and one has asked for it.
      server.serve_until({ hub.front }, function()
        return files.wait(0.002) or #hub.front.requests >= 3
      end)
      server.serve_until(hub.servers, function()
        return files.wait(0.002) or #files.list(marks) == 2
      end)
      assert.same({ #WEIGHTS .. "\n", #WEIGHTS .. "\n", { "all" } }, { waits[1](), (waits[2]()), ranges() })
    end)
  end)

  describe("revisions", function()
    it("may hold slashes", function()
      local pull = hub.push({ ["config.json"] = "[]" }, "refs/pr/1")
      assert.equal("[]", read("config.json", { revision = "refs/pr/1" }))
      assert.equal(pull, files.read(folder .. "/refs/refs/pr/1"))
    end)

    it("stay pinned while the branch moves (huggingface/huggingface_hub#4815)", function()
      hub.tamper = function()
        hub.push({ ["config.json"] = "[]\n", empty = "no longer" })
      end
      local config, empty = run(function()
        local opened = source.open("org/model")
        return opened:read("config.json"), opened:read("empty")
      end)
      assert.same({ "{}\n", "" }, { config, empty })
    end)

    it("must be the commit that was asked for", function()
      hub.tamper = function(_, reply)
        reply.headers["X-Repo-Commit"] = ("f"):rep(40)
      end
      fails("another commit than " .. commit, "config.json", { revision = commit })
    end)
  end)

  describe("redirects", function()
    it("may be relative (dragonflyoss/dragonfly#4710)", function()
      hub.tamper = function(request)
        local rest = request.path:match("^/old/name/(.*)")
        return rest and { status = 307, headers = { Location = "../../../../org/model/" .. rest }, body = "Moved" }
      end
      assert.equal("{}\n", read("config.json", nil, "old/name"))
    end)

    it("never take the token to another host (huggingface/huggingface_hub#4739)", function()
      local mirror = server.start(function(request)
        return { status = 308, headers = { Location = hub.front.url .. request.path } }
      end)
      table.insert(hub.servers, mirror)
      variables.HF_ENDPOINT = mirror.url
      files.write(variables.HF_HOME .. "/token", "made-up\r\n")
      gets_weights()
      for host, expected in pairs({ [mirror] = "Bearer made-up", [hub.front] = false, [hub.storage] = false }) do
        assert.is_true(#host.requests > 0)
        for _, request in ipairs(host.requests) do
          assert.equal(expected, request.headers.authorization or false)
        end
      end
    end)

    it("must end, and stay on HTTP", function()
      hub.tamper = function()
        return { status = 302, headers = { Location = "/again" } }
      end
      fails("redirects without end")
      hub.tamper = function()
        return { status = 302, headers = { Location = "file://" .. scratch.file("a", "") } }
      end
      fails("not HTTP")
    end)
  end)

  describe("downloads", function()
    it("report their progress", function()
      local last = { 0 }
      gets_weights({
        progress = function(...)
          assert(... > last[1])
          last = { ... }
        end,
      })
      assert.same({ #WEIGHTS, #WEIGHTS, "model.safetensors" }, last)
    end)

    it("resume for as long as they get further", function()
      tamper_storage(function(reply)
        reply.cut, reply.headers = 150000, { ["Retry-After"] = 0 }
      end)
      gets_weights()
      assert.same({ 7, "bytes=900000-" }, { #ranges(), ranges()[7] })
    end)

    it("resume after a stall", function()
      variables.HF_HUB_DOWNLOAD_TIMEOUT, variables.HF_HUB_ETAG_TIMEOUT = "0.3", "1500000000"
      tamper_storage(function(reply, number)
        reply.cut, reply.hang = number == 1 and 10 or nil, number == 1
      end)
      gets_weights()
      assert.equal("bytes=10-", ranges()[2])
    end)

    it("start again if the server ignores the range", function()
      tamper_storage(function(reply, number)
        reply.status, reply.body, reply.cut = 200, WEIGHTS, number == 1 and 9 or nil
      end)
      gets_weights()
      assert.same({ "all", "bytes=9-" }, ranges())
    end)

    it("start again if the part that they had was damaged", function()
      tamper_storage(function(reply, number)
        if number == 1 then
          reply.body, reply.cut = WEIGHTS:reverse(), 9
        end
      end)
      gets_weights()
      assert.same({ "all", "bytes=9-", "all" }, ranges())
    end)

    it("keep nothing that has the wrong checksum or size", function()
      hub.tamper = function(request, reply)
        if request.method == "GET" then reply.body = reply.body:reverse() end
      end
      fails("org/model/config.json: its checksum")
      fails("org/model/model.safetensors: its checksum", "model.safetensors")
      tamper_storage(function(reply)
        reply.body = reply.body .. "!"
      end)
      fails("more bytes than it announced", "model.safetensors")
      assert.same({}, files.list_tree(folder))
    end)

    it("are retried when the server is busy, but not for ever", function()
      local statuses, busy = { 408, 429, 500, nil, 502, 503, 504 }, { ["Retry-After"] = 0 }
      hub.tamper = function()
        local status = statuses[#hub.front.requests]
        return status and { status = status, headers = busy, body = "Busy" }
      end
      assert.equal("{}\n", read("config.json"))
      tamper_storage(function(reply)
        reply.status, reply.headers = 503, busy
      end)
      fails("model.safetensors: the server answered 503", "model.safetensors")
      assert.equal(6, #ranges())
    end)

    it("wait for as long as the rate limit says", function()
      local wait, waits = files.wait, {}
      finally(function()
        files.wait = wait
      end)
      hub.tamper = function()
        return #hub.front.requests == 1 and { status = 429, headers = { RateLimit = '"resolvers";r=0;t=37' } }
      end
      files.wait = function(seconds)
        waits[seconds] = true
      end
      assert.same({ "{}\n", true }, { read("config.json"), waits[37] })
    end)

    it("let go of the connection and the lock when cancelled, and resume later", function()
      tamper_storage(function(reply)
        reply.cut, reply.hang = 1000, true
      end)
      local done
      local options = {
        progress = function(count)
          done = count
        end,
      }
      local job = lt.job(function()
        source.open("org/model", options):path("model.safetensors")
      end)
      server.serve_until(hub.servers, function()
        return job:step(0.002) or done == 1000
      end)
      job:cancel()
      server.serve_until(hub.servers, function()
        return next(hub.storage.connections) == nil
      end)
      hub.tamper = nil
      gets_weights()
      assert.same({ "all", "bytes=1000-" }, ranges())
    end)
  end)

  describe("errors", function()
    it("name what the Hub refused", function()
      fails("'org/other'.*no such repository.*HF_TOKEN", "config.json", nil, "org/other")
      fails("at revision 'v9'.*no such revision", "config.json", { revision = "v9" })
      hub.tamper = function()
        return { status = 403, headers = { ["X-Error-Code"] = "GatedRepo" } }
      end
      fails("gated")
      hub.tamper = function()
        return { status = 404 }
      end
      assert.error_matches(function()
        run(function()
          source.open("org/model"):need("config.json")
        end)
      end, "has no config.json %(or there is no such repository")
    end)

    it("tell a bad token from a missing repository", function()
      hub.tamper = function()
        return { status = 401, headers = { ["X-Error-Message"] = "Invalid credentials in Authorization header" } }
      end
      fails("does not accept the token")
    end)

    it("tell of a server that never answers", function()
      variables.HF_HUB_ETAG_TIMEOUT, hub.tamper =
        "0.05", function()
          return { silent = true, hang = true }
        end
      fails("no answer for 0.05 seconds")
    end)

    it("meet every name that would leave the cache", function()
      for _, name in ipairs({ "a/../b", "a/b/c", "a--b", "a b", "~/model", "a/" }) do
        fails("neither a folder nor a Hub name", "config.json", nil, name)
      end
      fails("not the name of a branch", "config.json", { revision = "../../x" })
      fails("not the name of a file inside it", "../x")
      for _, header in ipairs({ "ETag", "X-Repo-Commit" }) do
        hub.tamper = function(_, reply)
          reply.headers[header] = "../../x"
        end
        fails("lacks the commit, ETag or size")
      end
      assert.same({}, files.list(variables.HF_HOME))
    end)

    it("name a bad variable, and never show the token", function()
      variables.HF_TOKEN = "made\r\nup"
      fails("^the Hub token, from HF_TOKEN or [^ ]+, must be one word of ASCII$")
      variables.HF_ENDPOINT = "nowhere"
      fails("HF_ENDPOINT must be")
      variables.HF_HUB_ETAG_TIMEOUT = "soon"
      fails("HF_HUB_ETAG_TIMEOUT must be")
    end)
  end)
end)
