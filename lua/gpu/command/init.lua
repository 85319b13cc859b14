-- The `gpu` command: reads the arguments, and hands them to the module of that command.
local argparse = require "argparse"
local gpu = require "gpu"
local status = require "gpu.command.status"

local WHICH = 'A number from 1, a UUID, a PCI address, "auto", "rank" or "cpu".'
local RUN_SWITCHES = { ["--exclusive"] = true, ["-x"] = true, ["--help"] = true, ["-h"] = true }

---@param word string
---@return number? seconds, string? complaint
local function seconds(word)
  local number = word == "forever" and math.huge or tonumber(word)
  if number and number >= 0 then return number end
  return nil, ("'%s' is not a number of seconds"):format(word)
end

---@return table
local function new_parser()
  local parser = argparse("gpu", "List, diagnose and hand out this machine's GPUs.")
    :epilog("With no command, gpu lists them. For more, see gpu COMMAND --help.")
    :command_target("command")
    :help_max_width(80)
  parser:flag("--version", "Show the version and exit."):action(function()
    print("gpu " .. gpu._VERSION)
    os.exit(status.OK)
  end)

  local list = parser:command("list", "Show the GPUs, their load and who is running there.")
  list:flag("--json", "Write every field as JSON.")
  list:flag("-w --watch", "Show them again and again, until interrupted.")
  list:option("--every", "The time between showings.", "1"):argname("<seconds>"):convert(seconds)

  parser
    :command("doctor", "Say what keeps a GPU from being used, and the remedy.")
    :flag("--json", "Write the report as JSON.")
  parser
    :command("bench", "Measure products, bandwidth and the cost of a call.")
    :option("-d --device", WHICH, "auto")
    :argname "<which>"
  parser
    :command("repl", "Start Lua with the module loaded as `gpu`.")
    :option("-d --device", WHICH)
    :argname "<which>"
  parser
    :command("help", "Describe a function of the module, or list them all.")
    :argument("topic", "A name such as topk, nn.Linear or linalg.")
    :args "?"

  local run = parser
    :command("run", "Start a program that sees only the chosen GPU.")
    :usage("Usage: gpu run [-h] [options] -- <program> [<argument>] ...")
    :epilog(
      "The exit status is the program's, or 125 if no GPU will do, 126 if the program cannot "
        .. "be started, and 127 if there is no such program."
    )
  run:option("-d --device", WHICH, "auto"):argname "<which>"
  run:option("-m --memory", "Only a GPU with this much free, such as 8GiB."):argname "<size>"
  run:option("--name", "Only a GPU whose name contains this."):argname "<text>"
  run:flag("-x --exclusive", "Only a GPU that no other process uses or has claimed.")
  run
    :option("--wait", 'Wait this long, or "forever", for such a GPU.')
    :argname("<seconds>")
    :convert(seconds)
  return parser
end

---Everything from the program's name on is the program's, even if it looks like an option of ours.
---@param words string[]
---@return string[] ours, string[] program
local function separate_program(words)
  local ours, program, position = { "run" }, {}, 2
  while words[position] and words[position] ~= "--" and words[position]:match "^%-" do
    local option = words[position]
    local has_value_next = not RUN_SWITCHES[option] and option:match "^%-%-[^=]*$"
      or option:match "^%-x?[dm]$"
    for _ = 1, has_value_next and 2 or 1 do
      ours[#ours + 1], position = words[position], position + 1
    end
  end
  for index = position + (words[position] == "--" and 1 or 0), #words do
    program[#program + 1] = words[index]
  end
  return ours, program
end

---@param words string[]
---@return table? options, string? complaint
local function parse(words)
  local ours, program, first = {}, nil, words[1]
  if first == "run" then
    ours, program = separate_program(words)
  else
    local is_own = first == "-h" or first == "--help" or first == "--version"
    if not first or first:match "^%-" and not is_own then ours[1] = "list" end
    for _, word in ipairs(words) do
      ours[#ours + 1] = word
    end
  end
  local parsed, options = new_parser():pparse(ours)
  if not parsed then return nil, options end
  if program and #program == 0 then return nil, "no program to run" end
  options.program = program
  return options
end

---@param words string[] the command line, without the command's own name
---@return integer status
return function(words)
  local options, complaint = parse(words)
  if not options then return status.complain(status.USAGE, complaint .. "\nSee gpu --help.") end
  local finished, result = pcall(require("gpu.command." .. options.command), options)
  if finished then return result end
  if status.isInterruption(result) then return status.INTERRUPTED end
  return status.complain(status.FAILED, result)
end
