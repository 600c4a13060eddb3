import type { VNode } from "preact";
import { useId } from "preact/hooks";

interface FieldProps {
  name: string;
  label: string;
  help?: string;
  placeholder?: string;
  isOptional?: boolean;
  isSecret?: boolean;
}

export function Field({ name, label, help, placeholder, isOptional, isSecret }: FieldProps): VNode {
  const id = useId();
  const input = { id, name, placeholder, required: !isOptional, "aria-describedby": help && `${id}-help` };
  return (
    <div class="field">
      <label for={id}>
        {label} {isOptional && <span class="note">optional</span>}
      </label>
      {isSecret ? (
        <input {...input} type="password" autocomplete="off" />
      ) : (
        <input {...input} type="text" autocomplete="off" autocapitalize="off" spellcheck={false} />
      )}
      {help && (
        <span id={`${id}-help`} class="note">
          {help}
        </span>
      )}
    </div>
  );
}

/** `choices` has the words for each value. The first is chosen to begin with. */
export function Choice({
  name,
  label,
  choices,
}: {
  name: string;
  label: string;
  choices: Record<string, string>;
}): VNode {
  const id = useId();
  return (
    <div class="field">
      <label for={id}>{label}</label>
      <select id={id} name={name}>
        {Object.entries(choices).map(([value, words]) => (
          <option key={value} value={value}>
            {words}
          </option>
        ))}
      </select>
    </div>
  );
}
