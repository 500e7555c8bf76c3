// A plugin that keeps clang-tidy out of the system headers, where it would spend most of its time
// on findings that are never shown. Of the functions there, it parses only what the code needs:
// those that are constexpr, and the templates that are instantiated.

#include <clang/AST/ASTConsumer.h>
#include <clang/AST/ASTContext.h>
#include <clang/Basic/SourceManager.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/FrontendPluginRegistry.h>
#include <clang/Lex/Preprocessor.h>

#include <memory>
#include <string>
#include <vector>

namespace {

bool is_own(const clang::Decl& declaration) {
  const clang::SourceLocation place = declaration.getLocation();
  return place.isValid() && !declaration.getASTContext().getSourceManager().isInSystemHeader(place);
}

struct KeepOwnCode : clang::ASTConsumer {
  bool shouldSkipFunctionBody(clang::Decl* function) override {
    return !is_own(*function) && !function->isTemplated();
  }

  void HandleTranslationUnit(clang::ASTContext& context) override {
    std::vector<clang::Decl*> own;
    for (clang::Decl* declaration : context.getTranslationUnitDecl()->decls()) {
      if (is_own(*declaration)) own.push_back(declaration);
    }
    context.setTraversalScope(own);
  }
};

/// -fdelayed-template-parsing for the system headers alone, so that our unused templates are
/// checked.
struct DelaySystemTemplates : clang::PPCallbacks {
  explicit DelaySystemTemplates(clang::LangOptions& language) : language(language) {}

  void FileChanged(clang::SourceLocation /*place*/, FileChangeReason /*reason*/,
                   clang::SrcMgr::CharacteristicKind kind, clang::FileID /*previous*/) override {
    language.DelayedTemplateParsing = clang::SrcMgr::isSystem(kind);
  }

  clang::LangOptions& language;
};

struct Plugin : clang::PluginASTAction {
  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance& compiler,
                                                        llvm::StringRef /*file*/) override {
    compiler.getFrontendOpts().SkipFunctionBodies = true;
    compiler.getPreprocessor().addPPCallbacks(
        std::make_unique<DelaySystemTemplates>(compiler.getLangOpts()));
    return std::make_unique<KeepOwnCode>();
  }
  bool ParseArgs(const clang::CompilerInstance& /*compiler*/,
                 const std::vector<std::string>& /*arguments*/) override {
    return true;
  }
  ActionType getActionType() override { return AddBeforeMainAction; }
};

const clang::FrontendPluginRegistry::Add<Plugin> registered("own-code", "skips system headers");

}  // namespace
