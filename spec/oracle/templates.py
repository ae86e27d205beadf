"""Renders chat templates with transformers, for spec/text/template_spec.lua.

templates.py                   writes spec/fixtures/templates.json from the templates below
templates.py OUTPUT FOLDER...  writes OUTPUT from these model folders or .jinja files; then run
                               LUNATENSOR_TEMPLATE_CASES=OUTPUT busted spec/text/template_spec.lua
"""

import itertools
import json
import random
import sys
from pathlib import Path

from jinja2 import TemplateError
from transformers.utils.chat_template_utils import _compile_jinja_template

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": 'The "sky" over a town, in °C\n',
        "parameters": {
            "type": "object",
            "properties": {"town": {"type": "string"}, "days": {"type": "number", "default": 1.0, "enum": []}},
            "required": ["town"],
        },
    },
}
CLOCK = {"type": "function", "function": {"name": "clock", "parameters": {}, "strict": None}}


def message(role, content, **more):
    return {"role": role, "content": content, **more}


def tool_call(name, arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


SYSTEM, USER = message("system", " You guard the gate.\u00a0"), message("user", "Qui va là ? 🦙 {{ 1 }}\n")
CALL = message("assistant", "", tool_calls=[tool_call("weather", {"town": "Åre", "days": 2})])
CALLS = message("assistant", "Wait.", tool_calls=[tool_call("clock", {}), tool_call("weather", '{"town": "Ys"}')])
THOUGHT = message("assistant", "<think>\nA friend?\n</think>\n\nPass.")
CONVERSATIONS = [
    [USER],
    [SYSTEM, USER, THOUGHT, USER, THOUGHT],
    [SYSTEM, USER, CALL, message("tool", {"sky": "clear", "cold": True}), message("assistant", "Clear.")],
    [USER, CALLS, message("tool", "noon"), message("tool", "rain")],
    [USER, CALL, message("user", "<tool_response>x</tool_response>"), message("assistant", "", reasoning_content="Hm")],
    [SYSTEM],
    [],
]

CHAT = """{{ bos_token }}
{%- set state = namespace(last_question=-1) %}
{% for turn in messages[::-1] if turn.role == 'user' %}
    {% set state.last_question = loop.length %}
{% else %}
    {{ raise_exception('nobody asks') }}
{% endfor %}
{% for tool in tools or [] %}
{{ tool | tojson(indent=2) if loop.first else tool.function | tojson }}
{% endfor %}
{% for turn in messages %}
    {# Only the last turn keeps its reasoning. #}
[{{ turn['role'] | upper }} {{ loop.index }}/{{ state.last_question }}]
    {% if turn.role == 'assistant' %}
        {% generation %}
{{ turn.content if loop.last else turn.content.split('</think>')[-1].lstrip('\\n') }}
            {%- for call in turn.tool_calls %} {{ call.function.name }}({{ call.function.arguments }}){% endfor %}
<end>
        {%- endgeneration %}

    {% elif turn.content is mapping %}
{{ turn.content | tojson }}
    {% else %}
{{ turn.content | trim }}
    {% endif %}
{% endfor %}
{% if add_generation_prompt and enable_thinking is not false %}[ASSISTANT]{% endif %}
"""

VARIABLES = {"s": "  héllo, wörld🦙\n", "n": 7, "xs": [3, 1, 2], "d": {"b": 1, "a": None, "items": [1.5]}}
VARIABLES["people"] = [{"name": "Ann", "age": 3, "pet": {"kind": "cat"}}, {"name": "Bo", "age": 0, "pet": {}}]

EXPRESSIONS = r"""
1 + 2 * 3 - 4, 7 / 2, 6 / 3, -7 // 2, -7 % 3, 7.5 // 2, 2 ** 3 ** 2, 2 ** -1, -n, +n, true + 1, 1e3, 0.1 + 0.2, 1e-5, 1e22
'a' 'b' ~ 1 ~ none ~ missing, 'ab' * 2, 2 * [1], [1] + [2], (1,) + (2,), (), (1), 'a' + s | trim + 'b'
1 < 2 < 3, 1 < 3 < 2, 'a' <= 'b', 'é' > 'z', 1 == 1.0, true == 1, [1, [2]] == [1, [2]], (1,) == [1], d != {'b': 1}
'ö' in s, 4 not in xs, 'a' in d, 1 in missing, not 1 in xs, missing == absent, none == missing, {'a': 1} == {'a': 1}
0 or 'x', '' and 1, [] or {} or none, 1 and 2, not missing, 'a' if 0 else 'b' if 0.0 else 'c', ('a' if false) ~ 'b'
s[3], s[-2], s[2:7], s[::-1], s[99] is defined, xs[-1], xs[1:], xs[:-1], xs[::2], xs[5:], xs[-9:9], xs[2:0:-1], xs.0
d.b, d['a'], d.c is defined, d['items'], d.items() | list, d.keys() | list, d.values() | list, d.get('c'), d.get('a', 1)
s.strip(), s.lstrip(), s.rstrip('\n🦙d'), s.split(), s.split('l'), s.split('l', 1), s.split(none, 1), ''.split(',')
s.startswith('  h'), s.endswith(('x', '\n')), s.endswith(''), s.find('w'), s.find('q'), '-'.join(['a', 'b'])
s.replace('l', '%1'), s | replace('l', '', 2), s.upper(), 'ÉA' | lower, 'éCOLE' | capitalize, '\u3000a\u2003' | trim
s | length, xs | count, d | length, missing | length, s | list, d | list, xs | first, xs | last, [] | first is defined
xs | reverse | list, s | reverse, xs | join, xs | join(', '), people | join('/', attribute='name'), n | string, s | safe ~ ''
missing | default('x'), none | default('x'), '' | d('x', true), missing | default, false | default(1), d | items | list
'12' | int, ' -3.9 ' | int, 'x' | int(5), 2.7 | int, none | int, true | int
people | map(attribute='name') | list, people | map(attribute='pet.kind', default='?') | list, xs | map('string') | list
xs | select('odd') | list, xs | reject('equalto', 1) | list, [0, 1] | select | list, none | select | list
people | selectattr('age') | list, people | rejectattr('name', 'in', ['Ann']) | list, 1 if [] | select else 2
n is number, n is integer, n is float, true is boolean, 1 is true, false is false, d.a is none, s is not string
d is mapping, s is iterable, n is iterable, xs is sequence, n is even, n is divisibleby 7, n is gt(3), n is in [7]
d | tojson, d | tojson(indent=1), d | tojson(sort_keys=true), d | tojson(separators=(',', ':')), s | tojson, [] | tojson
s | tojson(ensure_ascii=true), {1: '<\t\x01>'} | tojson, {} | tojson(indent=2), [[1]] | tojson(indent=0)
{'b': 1, 'A': 3, 'a': 2} | dictsort, {'b': 1, 'C': 3} | dictsort(true), {'b': 1, 'a': 2} | dictsort(by='value', reverse=true)
xs | sort, ['b', 'A', 'a'] | sort(reverse=true), people | sort(attribute='age'), ['a', 'A', 'b', 'a'] | unique | list
'a\n\nb\n' | indent, 'a\r\n\nb' | indent(1, true, true), 'a\u2028b' | indent('> ', first=true), '' | indent(2, true)
range(3) | list, range(1, 7, 2) | list, range(3, 0, -1) | list, range(-1) | list, dict(b=1, a=2), {'a': {'b': {}}}
"it's", 'say "a"', '\'"', '\\ \q \101 \x41 \u00e9 \U0001F999 \x00 \xa0', '}}', '%}', True, None
"""

STATEMENTS = [
    "{% set x = 1 %}{% for i in xs %}{{ x }}{% set x = i %}{{ x }}{% endfor %}{{ x }}{{ i }}",
    "{% if n %}{% set y = 2 %}{% endif %}{{ y }}{% set a, b = 'xy' %}{{ b }}{{ a }}{% set n = false %}{{ n }}",
    "{% for k, v in d.items() %}{{ k }}={{ v }};{% endfor %}{% for k in d %}{{ k }}{% endfor %}",
    "{% for x in xs %}{{ [loop.index0, loop.revindex, loop.revindex0, loop.previtem, loop.nextitem] }}{% endfor %}",
    "{% for x in xs %}{% if x == 1 %}{% continue %}{% endif %}{{ x }}{% endfor %}",
    "{% for x in xs %}{% for y in xs %}{{ y }}{% break %}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% for x in missing %}a{% else %}b{% endfor %}{% for x in [false, none] %}{{ x }}{% endfor %}",
    "{% for x in xs %}{% break %}{% else %}a{% endfor %}{% for x in xs %}{% continue %}{% else %}b{% endfor %}",
    "{% set text %} a{{ n }} {% endset %}[{{ text | trim }}]",
    "{% macro f(a, b=a + 1, c=false) %}{{ a }}{{ b }}{{ c }}{{ n }}{% endmacro %}{{ f(1) }} {{ f(1, c=2) | length }}",
    "{% macro down(k) %}{{ k }}{% if k %}{{ down(k - 1) }}{% endif %}{% endmacro %}{{ down(20) }}",
    "{% filter trim | replace('a', 'b') %} a{{ n }}{% set x = 1 %} {% endfilter %}{{ x }}",
    "{{ {'a': 1, 2: 1} | dictsort }}",
    "a\r\nb\rc\n\n",
    "é{% generation %}ü{% endgeneration %}-{% generation %}{% endgeneration %}",
    "{{ missing.field }}",
    "{{ 'a' + 1 }}",
    "{{ 'a' + none }}",
    "{{ 1 // 0 }}",
    "{{ n | length }}",
    "{{ 1 < 'a' }}",
    "{{ missing | tojson }}",
    "{{ xs.append(1) }}",
    "{% for x in none %}{% endfor %}",
    "{% set d.b = 2 %}",
    "{% set a, b = xs %}",
]


def white_space_templates(count):
    """Every way in which white space meets a tag."""
    draw = random.Random(0)

    def piece():
        opener, closer = draw.choice([("{{", "}}"), ("{%", "%}"), ("{#", "#}")])
        closing_sign = draw.choice(["", "", "-"] + ["+"] * (opener != "{{"))
        inside = " set x = 1 " if opener == "{%" else " 1 "
        return gap() + opener + draw.choice(["", "", "-", "+"]) + inside + closing_sign + closer

    def gap():
        return "".join(draw.choices([" ", "\t", "\n", "\n", "a", "\u00a0"], k=draw.randrange(4)))

    return ["".join(piece() for _ in range(8)) + gap() for _ in range(count)]


def render(source, variables):
    """The text and the generated parts of it, or nothing if Jinja refuses."""
    template, blocks, ranges = _compile_jinja_template(source), [], []
    try:
        with template.environment.activate_tracker(blocks, ranges):
            blocks.extend(template.generate(**variables))  # the tracker reads the list as it grows
    except (TemplateError, TypeError, ValueError, ZeroDivisionError):
        return {}
    text = "".join(blocks)
    generated = [[len(text[:start].encode()) + 1, len(text[:stop].encode())] for start, stop in ranges]
    return {"text": text, "generated": generated} if generated else {"text": text}


def chat_variables(tool_sets, extras):
    for messages, tools, extra in itertools.product(CONVERSATIONS, tool_sets, extras):
        yield {"messages": messages, "tools": tools, "bos_token": "<s>", "add_generation_prompt": True, **extra}


def group(name, sources, variable_sets):
    variable_sets = list(variable_sets)
    results = [[render(source, variables) for variables in variable_sets] for source in sources]
    refused = sum(not result for row in results for result in row)
    print(f"{name}: {len(sources) * len(variable_sets)} cases, of which Jinja refuses {refused}")
    return {"name": name, "sources": sources, "variables": variable_sets, "results": results}


def own_groups():
    expressions = ["{{ [" + line + "] }}" for line in EXPRESSIONS.strip().split("\n")]
    return [
        group("expressions", expressions, [VARIABLES]),
        group("statements", STATEMENTS, [VARIABLES]),
        group("white space", white_space_templates(40), [{}]),
        group("a chat with tools", [CHAT], chat_variables([[WEATHER, CLOCK]], [{}])),
    ]


def model_group(folder):
    file = folder if folder.is_file() else folder / "chat_template.jinja"
    config = folder / "tokenizer_config.json"
    source = file.read_text() if file.exists() else json.loads(config.read_text())["chat_template"]
    extras = [{}, {"add_generation_prompt": False}, {"enable_thinking": False}, {"tools_in_user_message": False}]
    extras.append({"builtin_tools": ["clock", "code_interpreter", "search"]})
    extras = [{"eos_token": "</s>", **extra} for extra in extras]
    return group(folder.name, [source], chat_variables([None, [], [WEATHER, CLOCK]], extras))


if __name__ == "__main__":
    output, *folders = map(Path, sys.argv[1:] or [Path(__file__).parents[1] / "fixtures/templates.json"])
    groups = [model_group(folder) for folder in folders] or own_groups()
    output.write_text("[\n" + ",\n".join(json.dumps(each, ensure_ascii=False) for each in groups) + "\n]\n")
