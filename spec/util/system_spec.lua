local core = require("lunatensor.util.core")
local files = require("lunatensor.util.files")
local scratch = require("spec.support.scratch")

describe("a container's quota of processors", function()
  local function quota(groups, limits)
    local root = scratch.folder()
    limits["/proc/self/cgroup"] = groups
    for name, text in pairs(limits) do
      local path = root .. (name:find("^/") and name or "/sys/fs/cgroup/" .. name)
      files.make_folder((files.split(path)))
      files.write(path, text)
    end
    return core.cpu_quota(root)
  end

  it("is that of the group that the container sees as the topmost", function()
    assert.equal(1.5, quota("0::/\n", { ["cpu.max"] = "150000 100000\n" }))
    assert.equal(2, quota("0::/docker/not/mounted\n", { ["cpu.max"] = "100000 50000\n" }))
  end)

  it("is the least among a group and its ancestors", function()
    local limits = { ["a/cpu.max"] = "300000 100000\n", ["a/b/cpu.max"] = "max 100000\n" }
    limits["a/b/c/cpu.max"], limits["other/cpu.max"] = "800000 100000\n", "1000 100000\n"
    assert.equal(3, quota("0::/a/b/c\n", limits))
  end)

  it("is read from version 1 of control groups", function()
    local groups = "5:cpuset:/x\n4:cpu,cpuacct:/pod\n0::/\n"
    local limits = { ["cpu/pod/cpu.cfs_quota_us"] = "50000\n", ["cpu/pod/cpu.cfs_period_us"] = "100000\n" }
    assert.equal(0.5, quota(groups, limits))
    limits["cpu/pod/cpu.cfs_quota_us"] = "-1\n"
    assert.equal(0, quota(groups, limits))
  end)

  it("is none without a limit, or when the files make no sense", function()
    assert.equal(0, quota("0::/\n", { ["cpu.max"] = "max 100000\n" }))
    assert.equal(0, quota("0::/\n", { ["cpu.max"] = "100000 0" }))
    assert.equal(0, quota("nonsense\n:\n", {}))
    assert.equal(0, core.cpu_quota(scratch.folder()))
  end)
end)
