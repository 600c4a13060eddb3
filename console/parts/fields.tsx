import { createContext, type VNode } from "preact";
import { useContext, useId } from "preact/hooks";
import type { WarmstartError } from "../../protocol/errors.ts";
import { withCode } from "./states.tsx";

/** The field that was refused, and why. */
export const WrongFieldContext = createContext<{ field?: string; problem?: WarmstartError }>({});

function useRefusal(name: string): VNode | undefined {
  const { field, problem } = useContext(WrongFieldContext);
  if (field !== name || !problem) return undefined;
  return (
    <span class="refusal" role="alert">
      {withCode(problem.message)} {problem.hint && withCode(problem.hint)}
    </span>
  );
}

interface FieldProps {
  name: string;
  label: string;
  /** `lines` takes a value on each line. */
  kind?: "text" | "secret" | "lines" | "files";
  /** Makes it a choice: each value, with its label. The first is chosen to begin with. */
  options?: Record<string, string>;
  initial?: string;
  suggestions?: string[];
  help?: string;
  placeholder?: string;
  isOptional?: boolean;
}

export function Field(props: FieldProps): VNode {
  const { name, label, kind = "text", options, initial, suggestions, help, placeholder, isOptional } = props;
  const id = useId();
  const refusal = useRefusal(name);
  const common = { id, name, "aria-invalid": Boolean(refusal), "aria-describedby": `${id}-help` };
  const typed = {
    ...common,
    placeholder,
    defaultValue: initial,
    required: !isOptional,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: false,
  } as const;
  const controls = {
    text: <input {...typed} type="text" list={suggestions && `${id}-list`} />,
    secret: <input {...typed} type="password" />,
    lines: <textarea {...typed} rows={2} />,
    files: <input {...common} type="file" multiple required />,
  };
  return (
    <div class="field">
      <label for={id}>
        {label} {isOptional && <span class="note">optional</span>}
      </label>
      {options ? (
        <select {...common}>
          {Object.entries(options).map(([value, text]) => (
            <option key={value} value={value}>
              {text}
            </option>
          ))}
        </select>
      ) : (
        controls[kind]
      )}
      {suggestions && (
        <datalist id={`${id}-list`}>
          {suggestions.map((value) => (
            <option key={value} value={value} />
          ))}
        </datalist>
      )}
      <span id={`${id}-help`} class="note">
        {refusal ?? help}
      </span>
    </div>
  );
}

export function Check(props: { name: string; label: string; value?: string; initial?: boolean }): VNode {
  return (
    <label class="check-box">
      <input type="checkbox" name={props.name} value={props.value ?? "on"} defaultChecked={props.initial} />
      {props.label}
    </label>
  );
}

/** Any number of `values`. */
export function Checks(props: { name: string; label: string; values: string[]; initial: string[] }): VNode {
  const { name, label, values, initial } = props;
  return (
    <fieldset class="field">
      <legend>{label}</legend>
      <div class="row">
        {values.map((value) => (
          <Check key={value} name={name} label={value} value={value} initial={initial.includes(value)} />
        ))}
      </div>
      <span class="note">{useRefusal(name)}</span>
    </fieldset>
  );
}
