package kubectl

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/kubectl/survey"
	"github.com/petiole/petiole/pkg/kube"
)

// completeWithin is short, since the shell hangs meanwhile.
const completeWithin = 2 * time.Second

// Arguments returns what Run takes, from a process's arguments. kubectl completes a plugin by running
// kubectl_complete-<plugin> with the words so far, so under that name the program only completes.
func Arguments(process []string) []string {
	if len(process) == 0 {
		return nil
	}
	if program := process[0][strings.LastIndexAny(process[0], `/\`)+1:]; strings.HasPrefix(program, "kubectl_complete-") {
		return append([]string{cobra.ShellCompRequestCmd}, process[1:]...)
	}
	return process[1:]
}

func completeFlag(command *cobra.Command, flag string, complete cobra.CompletionFunc) {
	_ = command.RegisterFlagCompletionFunc(flag, complete) // It fails only for a flag that was not added, which costs the completion.
}

// matchingChoices keeps the choices that start with what was typed.
func matchingChoices(choices []string, prefix, typed string) (offered []string) {
	for _, choice := range choices {
		choice = prefix + choice
		if strings.HasPrefix(choice, typed) && choice == text.Printable(choice) {
			offered = append(offered, choice)
		}
	}
	return offered
}

// names gives none on any failure, since a shell has nowhere to show an error.
func (c connection) names(ctx context.Context, plural string) (names []string) {
	client, namespace, err := c.open()
	if err != nil {
		return nil
	}
	defer client.Close()
	if plural == "nodes" || plural == "namespaces" {
		namespace = ""
	}
	ctx, cancel := context.WithTimeout(ctx, completeWithin)
	defer cancel()
	resource := kube.NewResource[metav1.PartialObjectMetadata](client, survey.Resource(plural))
	objects, _ := resource.List(ctx, kube.Selector{Namespace: namespace})
	for _, object := range objects {
		names = append(names, object.Name)
	}
	return names
}

func (c connection) completeNames(plural string) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return matchingChoices(c.names(command.Context(), plural), "", typed), cobra.ShellCompDirectiveNoFileComp
	}
}

func (c connection) completeFlags(command *cobra.Command) {
	completeFlag(command, "namespace", c.completeNames("namespaces"))
	completeFlag(command, "context", func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		file, _ := c.config.RawConfig() // One that cannot be read has no contexts.
		return matchingChoices(slices.Sorted(maps.Keys(file.Contexts)), "", typed), cobra.ShellCompDirectiveNoFileComp
	})
}

// completeSubject completes what parseSubject takes.
func (c connection) completeSubject(kinds ...string) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		const done = cobra.ShellCompDirectiveNoFileComp
		word, _, hasKind := strings.Cut(typed, "/")
		prefix := word + "/"
		if len(args) == 1 {
			word, prefix, hasKind = args[0], "", true
		}
		if len(args) > 1 || hasKind && !slices.Contains(kinds, kindOf(word)) {
			return nil, done
		}
		if hasKind {
			return matchingChoices(c.names(command.Context(), kindOf(word)+"s"), prefix, typed), done
		}
		names := matchingChoices(c.names(command.Context(), kinds[0]+"s"), "", typed)
		var starts []string
		for i, kind := range kinds {
			// The first kind is the default, so it is offered only once the user starts to type it.
			if strings.HasPrefix(kind, typed) && (i > 0 || typed != "") {
				starts = append(starts, kind+"/")
			}
		}
		if len(names) == 0 && len(starts) > 0 {
			return starts, done | cobra.ShellCompDirectiveNoSpace
		}
		return append(names, starts...), done
	}
}
